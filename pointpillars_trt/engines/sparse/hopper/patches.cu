// A 3 x 3 convolution, a patch of eight columns at a time.
//
// Gathering each tap's cells would load every cell nine times, and the deep layers are bound by
// those loads. Here a patch's input is loaded once, and a tap is only another address within it.
// Four warps make 64 outputs of one listed patch, while a fifth feeds them weights through a ring.

constexpr Form source = SOURCE, target = TARGET;
constexpr int padding[] = PADDING;
constexpr int WORKERS = 128, AT_ONCE = WORKERS / 8;  // threads, and the cells that they move
constexpr int ROWS = target.site_rows, COLUMNS = 8;
constexpr int CHUNKS = source.pitch / CHUNK, SLICES = target.pitch / CHUNK, STEPS = 9 * CHUNKS;

// Each input cell has a slot. With a stride, a row's even cells lie before its odd ones, so that
// those of a tap are side by side.
constexpr int TALL = (ROWS - 1) * STRIDE + 3, WIDE = (COLUMNS - 1) * STRIDE + 3;
constexpr int PASSES = ceiling(TALL * WIDE, AT_ONCE), SLOTS = PASSES * AT_ONCE;
constexpr int slot_of(int y, int x) {
  return y * WIDE + x % STRIDE * ceiling(WIDE, STRIDE) + x / STRIDE;
}

// Shared memory: the ring, up to two chunks of the input, where each slot's cell is, and signals
// that a stage of the ring is full, and that it is free.
constexpr int INPUT = STAGES * SQUARE_BYTES;
constexpr int CELLS = INPUT + (CHUNKS > 1 ? 2 : 1) * SLOTS * ROW_BYTES;
constexpr int FULL = CELLS + 8 * SLOTS, FREE = FULL + 8 * STAGES;
static_assert(FREE + 8 * STAGES == SHARED && 2 <= STAGES && STAGES <= STEPS && ROWS % 2 == 0);

unsigned input_of(int chunk) { return shared_memory() + INPUT + chunk % 2 * SLOTS * ROW_BYTES; }
auto& cell_in(int slot) { return shared_at<const Half*>(shared_memory() + CELLS + 8 * slot); }

// A cell in the padding is null.
void find_cells(Place patch, Source from) {
#pragma unroll
  for (int first = 0; first < TALL * WIDE; first += WORKERS) {
    unsigned cell = min(first + int(threadIdx.x), TALL * WIDE - 1);
    int down = cell / WIDE - padding[0], across = cell % WIDE - padding[1];
    Place at = {patch.frame, patch.y * STRIDE + down, patch.x * STRIDE + across,
                patch.empty_y * STRIDE + down, patch.empty_x * STRIDE + across};
    bool inside = at.y >= 0 && at.y < source.rows && at.x >= 0 && at.x < source.columns;
    if (!inside) at.y = at.x = 0;  // with no branch, the flags' loads overlap
    const Half* values = values_at(at, from, source);
    cell_in(slot_of(cell / WIDE, cell % WIDE)) = inside ? values : nullptr;
  }
}

// A thread moves one piece of every sixteenth slot.
void fetch_cells(const Half* (&cells)[PASSES], int chunk) {
  unsigned slot = threadIdx.x / 8, piece = threadIdx.x % 8;
  unsigned address = input_of(chunk) + shuffled(slot, piece);
#pragma unroll
  for (int pass = 0; pass < PASSES; ++pass)
    if (pass < PASSES - 1 || pass * AT_ONCE + slot < TALL * WIDE)
      fetch_piece(address + pass * AT_ONCE * ROW_BYTES, cells[pass] + (chunk * CHUNK + 8 * piece),
                  cells[pass]);
}

// Send the steps from `first` to `end` into the ring.
void feed(const char* weights, unsigned first, unsigned end) {
  unsigned shared = shared_memory();
#pragma unroll 1
  for (unsigned step = first; step < end; ++step) {
    unsigned stage = step % STAGES;
    if (step >= STAGES) await_signal(shared + FREE + 8 * stage, step / STAGES - 1);
    fetch_block(shared + stage * SQUARE_BYTES, weights + step * SQUARE_BYTES, SQUARE_BYTES,
                shared + FULL + 8 * stage);
  }
}

// sums: [output, cell].
void add_taps(float (&sums)[4 * ROWS]) {
  unsigned shared = shared_memory(), stage = 0, before = 0, round = 0;
  const Half* cells[PASSES];
#pragma unroll
  for (int pass = 0; pass < PASSES; ++pass) cells[pass] = cell_in(pass * AT_ONCE + threadIdx.x / 8);
  hold(sums);
  follow();
  fetch_cells(cells, 0);
#pragma unroll 1
  for (int chunk = 0; chunk < CHUNKS; ++chunk) {
    await_pieces();
    publish();
    meet();
#pragma unroll
    for (int tap = 0; tap < 9; ++tap) {
      await_signal(shared + FULL + 8 * stage, round);
      begin_products();
#pragma unroll
      for (int quarter = 0; quarter < 4; ++quarter)
        multiply(sums, operand(shared + stage * SQUARE_BYTES, quarter),
                 operand(input_of(chunk), quarter, slot_of(tap / 3, tap % 3), STRIDE * WIDE));
      end_products();

      await_products<1>();  // the step before is done, so its stage and its chunk can be replaced
      if ((tap || chunk) && threadIdx.x % 32 == 0) give_signal(shared + FREE + 8 * before);
      if (tap == 0 && chunk + 1 < CHUNKS) {
        meet();
        fetch_cells(cells, chunk + 1);
      }
      before = stage;
      if (++stage == STAGES) stage = 0, ++round;
    }
  }
  await_products<0>();
  hold(sums);
}

// The sums are turned in shared memory, so that a cell's outputs leave together.
void write_cells(float (&sums)[4 * ROWS], Place patch, Half* out) {
  unsigned room = input_of(0), warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  unsigned address = room + shuffled(lane / 16 * COLUMNS + lane % 8, 2 * warp + lane / 8 % 2);
  meet();
#pragma unroll
  for (int row = 0; row < ROWS; row += 2)
    write_columns(address + row * COLUMNS * ROW_BYTES, pack_eight<RELU>(sums + 4 * row));
  meet();
  unsigned cell = threadIdx.x / 8, piece = threadIdx.x % 8;
  int y = patch.y + cell / COLUMNS, x = patch.x + cell % COLUMNS;
  out += offset_of(target, patch.frame, y, x) + 8 * piece;
  uint4 values[ROWS / 2];
#pragma unroll
  for (int row = 0; row < ROWS; row += 2)
    values[row / 2] = shared_at<uint4>(room + shuffled(cell, piece) + row * COLUMNS * ROW_BYTES);
#pragma unroll
  for (int row = 0; row < ROWS; row += 2)
    if (y + row < target.rows && x < target.columns)
      *reinterpret_cast<uint4*>(out + offset_of(target, 0, row, 0)) = values[row / 2];
}

// weights: squares of [output, channel], by slice of the outputs, then chunk, then tap.
extern "C" __global__ void __launch_bounds__(WORKERS + 32)
convolve_patches(const Half* own, const Half* empty, const char* flags, const char* weights,
                 const float* bias, const int* list, const int* count, const int* alike,
                 Half* out) {
  int index = blockIdx.x / SLICES, slice = blockIdx.x % SLICES, site = list[index];
  // Even an empty list gets a patch, so that some block waits for the kernel ahead.
  if (index >= max(*count, 1)) return;
  Place patch = site_at(site, target, alike);
  weights += slice * STEPS * SQUARE_BYTES;
  float sums[4 * ROWS];

  if (threadIdx.x == WORKERS) {
    for (int stage = 0; stage < STAGES; ++stage) {
      make_signal(shared_memory() + FULL + 8 * stage, 1);
      make_signal(shared_memory() + FREE + 8 * stage, WORKERS / 32);
    }
    publish();
    feed(weights, 0, STAGES);
  } else if (threadIdx.x < WORKERS) {
    bias += slice * CHUNK + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
#pragma unroll
    for (int at = 0; at < 4 * ROWS; ++at) sums[at] = bias[at / 2 % 2 * 8];
    find_cells(patch, {own, empty, flags});
  }
  __syncthreads();
  if (warp_number() < WORKERS / 32) {
    add_taps(sums);
    write_cells(sums, patch, out + slice * CHUNK);
  } else {
    follow();
    if (threadIdx.x == WORKERS) feed(weights, STAGES, STEPS);
  }
}
