// The necks and a 1 x 1 head, for every cell.
//
// Which weights a cell needs depends only on its place in its site. So a block takes one such
// place, keeps all its weights in shared memory, and goes through the sites 64 at a time. Values
// go from the maps to the head in registers.

struct Neck {
  Form source;
  int spread, outputs, relu;
};

constexpr Neck necks[] = NECKS;
constexpr Form target = TARGET;
constexpr int NECK_COUNT = sizeof(necks) / sizeof(Neck), SIDE = target.site_rows;
constexpr int WIDTH = ceiling(target.pitch, 8) * 8;

// Shared memory holds, for each 64 outputs of each neck, a square for each chunk of the neck's
// source, then the head's weights for those outputs. The biases follow, and then a signal.
constexpr int slice_bytes(int neck) {
  return necks[neck].source.pitch / CHUNK * SQUARE_BYTES + WIDTH * ROW_BYTES;
}
constexpr int bytes_before(int neck) {
  if (neck-- == 0) return 0;
  return bytes_before(neck) + necks[neck].outputs / CHUNK * slice_bytes(neck);
}
constexpr int outputs_before(int neck) {
  return neck ? outputs_before(neck - 1) + necks[neck - 1].outputs : 0;
}
constexpr int BIASES = bytes_before(NECK_COUNT);
constexpr int HEAD_BIAS = BIASES + 4 * outputs_before(NECK_COUNT), SIGNAL = HEAD_BIAS + 4 * WIDTH;
static_assert(SIGNAL + 8 == SHARED);

// A thread holds two of the 64 cells, and of each eight outputs, two.
template <int N> void start_sums(float (&sums)[N], unsigned bias) {
#pragma unroll
  for (int at = 0; at < N; at += 4) {
    float2 pair = shared_at<float2>(bias + 8 * at + threadIdx.x % 4 * 8);
    sums[at] = sums[at + 2] = pair.x;
    sums[at + 1] = sums[at + 3] = pair.y;
  }
  hold(sums);
}

template <int N, int QUARTERS>
void add_product(float (&sums)[N], const uint4 (&values)[QUARTERS], unsigned weights) {
  begin_products();
#pragma unroll
  for (int at = 0; at < QUARTERS; ++at)
    multiply(sums, values[at], operand(weights + at / 4 * SQUARE_BYTES, at % 4));
  end_products();
  await_products<0>();
  hold(sums);
}

// This thread's two of the 64 sites from `first` on. Past the last site, it is made again.
void find_cells(Place (&cells)[2], int first, int count, const int* alike) {
  int row = threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4;
  int down = blockIdx.x / SIDE, across = blockIdx.x % SIDE;
#pragma unroll
  for (int own = 0; own < 2; ++own) {
    Place site = site_at(min(first + row + 8 * own, count - 1), target, alike);
    cells[own] = {site.frame, site.y + down, site.x + across, site.empty_y + down,
                  site.empty_x + across};
  }
}

// Where a neck reads for them. Of every 32 channels a thread takes eight neighbours, and the
// weights are in that order too.
void find_inputs(const uint4* (&inputs)[2], const Place (&cells)[2], Source source, Neck neck) {
#pragma unroll
  for (int own = 0; own < 2; ++own) {
    Place at = cells[own];
    at = {at.frame, at.y / neck.spread, at.x / neck.spread, at.empty_y / neck.spread,
          at.empty_x / neck.spread};
    inputs[own] = reinterpret_cast<const uint4*>(values_at(at, source, neck.source));
    inputs[own] += threadIdx.x % 4;
  }
}

// Add what the necks up to AT give to the head.
template <int AT>
void add_necks(float (&head)[WIDTH / 2], const Place (&cells)[2], const Source* sources) {
  constexpr Neck neck = necks[AT];
  constexpr int PIECES = neck.source.pitch / 32, BYTES = slice_bytes(AT);
  constexpr int FIRST = bytes_before(AT), BIAS = BIASES + 4 * outputs_before(AT);
  const uint4* inputs[2];
  find_inputs(inputs, cells, sources[AT], neck);  // early, so that all flags are read at once
  if constexpr (AT > 0) add_necks<AT - 1>(head, cells, sources);

  uint4 values[2 * PIECES];
#pragma unroll
  for (int at = 0; at < PIECES; ++at) {
    uint4 one = inputs[0][4 * at], other = inputs[1][4 * at];
    values[2 * at] = uint4{one.x, other.x, one.y, other.y};
    values[2 * at + 1] = uint4{one.z, other.z, one.w, other.w};
  }
#pragma unroll
  for (int slice = 0; slice < neck.outputs / CHUNK; ++slice) {
    unsigned weights = shared_memory() + FIRST + slice * BYTES;
    float sums[CHUNK / 2];
    start_sums(sums, shared_memory() + BIAS + 4 * CHUNK * slice);
    add_product(sums, values, weights);
    uint4 made[4];
#pragma unroll
    for (int at = 0; at < 4; ++at) made[at] = pack_eight<neck.relu>(sums + 8 * at);
    add_product(head, made, weights + PIECES / 2 * SQUARE_BYTES);
  }
}

// The first RUNS times 32 channels are in an order that gives a thread eight neighbours of each 32.
void write_cell(float (&head)[WIDTH / 2], int own, Half* out) {
  unsigned pairs[WIDTH / 8], quarter = threadIdx.x % 4;
#pragma unroll
  for (int at = 0; at < WIDTH / 8; ++at)
    pairs[at] = pack<false>(head[4 * at + 2 * own], head[4 * at + 2 * own + 1]);
#pragma unroll
  for (int at = 0; at < 4 * RUNS; at += 4)
    reinterpret_cast<uint4*>(out)[at + quarter] =
        {pairs[at], pairs[at + 1], pairs[at + 2], pairs[at + 3]};
#pragma unroll
  for (int at = 4 * RUNS; at < WIDTH / 8; ++at)
    if (8 * at + 2 * quarter < target.pitch)
      reinterpret_cast<unsigned*>(out)[4 * at + quarter] = pairs[at];
}

// weights: shared memory's content for each place in a site. The grid's x is that place.
extern "C" __global__ void __launch_bounds__(128 * GROUPS, 1)
finish_cells(const Source* sources, const char* weights, const int* alike, long long sites,
             Half* out) {
  unsigned shared = shared_memory();
  if (threadIdx.x == 0) {
    make_signal(shared + SIGNAL, 1);
    publish();
    fetch_block(shared, weights + blockIdx.x * SIGNAL, SIGNAL, shared + SIGNAL);
  }
  __syncthreads();
  follow();
  await_signal(shared + SIGNAL, 0);

  int count = sites, stride = 64 * gridDim.y;
  int start = 64 * blockIdx.y + warp_number() / 4 * stride;
  for (int first = start; first < count; first += GROUPS * stride) {
    Place cells[2];
    find_cells(cells, first, count, alike);
    float head[WIDTH / 2];
    start_sums(head, shared + HEAD_BIAS);
    add_necks<NECK_COUNT - 1>(head, cells, sources);
#pragma unroll
    for (int own = 0; own < 2; ++own)
      write_cell(head, own, out + offset_of(target, cells[own].frame, cells[own].y, cells[own].x));
  }
}
