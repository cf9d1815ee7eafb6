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
  return neck ? bytes_before(neck - 1) + necks[neck - 1].outputs / CHUNK * slice_bytes(neck - 1) : 0;
}
constexpr int outputs_before(int neck) {
  return neck ? outputs_before(neck - 1) + necks[neck - 1].outputs : 0;
}
constexpr int BIASES = bytes_before(NECK_COUNT), HEAD_BIAS = BIASES + 4 * outputs_before(NECK_COUNT);
constexpr int SIGNAL = HEAD_BIAS + 4 * WIDTH;
static_assert(SIGNAL + 8 <= SHARED);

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

// A thread takes eight neighbouring channels of every 32. The weights are in that order too.
template <int AT, int N>
void load_cells(uint4 (&values)[N], const Place (&cells)[2], const Source* sources) {
  constexpr Neck neck = necks[AT];
  constexpr unsigned spread = neck.spread;
  const uint4* pieces[2];
#pragma unroll
  for (int own = 0; own < 2; ++own) {
    Place cell = cells[own];
    Place at = {cell.frame, int(cell.y / spread), int(cell.x / spread), int(cell.empty_y / spread),
                int(cell.empty_x / spread)};
    pieces[own] = reinterpret_cast<const uint4*>(values_at(at, sources[AT], neck.source));
  }
#pragma unroll
  for (int at = 0; at < N; at += 2) {
    uint4 one = pieces[0][2 * at + threadIdx.x % 4], other = pieces[1][2 * at + threadIdx.x % 4];
    values[at] = uint4{one.x, other.x, one.y, other.y};
    values[at + 1] = uint4{one.z, other.z, one.w, other.w};
  }
}

// Add what the necks up to AT give to the head.
template <int AT>
void add_necks(float (&head)[WIDTH / 2], const Place (&cells)[2], const Source* sources) {
  constexpr Neck neck = necks[AT];
  constexpr int QUARTERS = neck.source.pitch / 16, BYTES = slice_bytes(AT);
  constexpr int FIRST = bytes_before(AT), BIAS = BIASES + 4 * outputs_before(AT);
  unsigned shared = shared_memory();
  uint4 values[QUARTERS];
  if (AHEAD) load_cells<AT>(values, cells, sources);
  if constexpr (AT > 0) add_necks<AT - 1>(head, cells, sources);
  if (!AHEAD) load_cells<AT>(values, cells, sources);
#pragma unroll
  for (int slice = 0; slice < neck.outputs / CHUNK; ++slice) {
    unsigned weights = shared + FIRST + slice * BYTES;
    float sums[CHUNK / 2];
    start_sums(sums, shared + BIAS + 4 * CHUNK * slice);
    begin_products();
#pragma unroll
    for (int at = 0; at < QUARTERS; ++at)
      multiply(sums, values[at], operand(weights + at / 4 * SQUARE_BYTES, CHUNK, at % 4));
    end_products();
    await_products<0>();
    hold(sums);

    uint4 made[4];
#pragma unroll
    for (int at = 0; at < 4; ++at) {
      float* eight = sums + 8 * at;
      made[at] = {pack<neck.relu>(eight[0], eight[1]), pack<neck.relu>(eight[2], eight[3]),
                  pack<neck.relu>(eight[4], eight[5]), pack<neck.relu>(eight[6], eight[7])};
    }
    begin_products();
#pragma unroll
    for (int at = 0; at < 4; ++at)
      multiply(head, made[at], operand(weights + QUARTERS / 4 * SQUARE_BYTES, WIDTH, at));
    end_products();
    await_products<0>();
    hold(head);
  }
}

// weights: shared memory's content for each place in a site. The grid's x is that place.
extern "C" __global__ void __launch_bounds__(128 * GROUPS, 1)
finish_cells(const Source* sources, const char* weights, const int* alike, long long sites, Half* out) {
  unsigned shared = shared_memory(), part = blockIdx.x;
  if (threadIdx.x == 0) {
    make_signal(shared + SIGNAL, 1);
    publish();
    fetch_block(shared, weights + part * SIGNAL, SIGNAL, shared + SIGNAL);
  }
  __syncthreads();
  follow();
  await_signal(shared + SIGNAL, 0);

  int group = threadIdx.x / 128, row = threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4;
  int count = sites, stride = 64 * gridDim.y;
  for (int first = 64 * blockIdx.y + group * stride; first < count; first += GROUPS * stride) {
    Place cells[2];
#pragma unroll
    for (int own = 0; own < 2; ++own) {  // past the last site, it is made again
      Place site = site_at(min(first + row + 8 * own, count - 1), target, alike);
      int down = part / SIDE, across = part % SIDE;
      cells[own] = {site.frame, site.y + down, site.x + across, site.empty_y + down,
                    site.empty_x + across};
    }
    float head[WIDTH / 2];
    start_sums(head, shared + HEAD_BIAS);
    add_necks<NECK_COUNT - 1>(head, cells, sources);
#pragma unroll
    for (int at = 0; at < WIDTH / 2; at += 2) {
      Place cell = cells[at / 2 % 2];
      int channel = at / 4 * 8 + threadIdx.x % 4 * 2;
      Half* values = out + offset_of(target, cell.frame, cell.y, cell.x) + channel;
      if (channel < target.pitch)
        *reinterpret_cast<unsigned*>(values) = pack<false>(head[at], head[at + 1]);
    }
  }
}
