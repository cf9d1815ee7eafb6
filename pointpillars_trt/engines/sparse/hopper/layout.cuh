// Where values lie: in the maps, and in shared memory for the tensor cores.

constexpr int CHUNK = 64;  // channels that are taken together: 128 bytes, in eight pieces
constexpr int ROW_BYTES = 2 * CHUNK, SQUARE_BYTES = CHUNK * ROW_BYTES;

constexpr int ceiling(int count, int unit) { return (count + unit - 1) / unit; }

// As in layers.py.
struct Form {
  int rows, columns, pitch, site_rows, site_columns, words;
  constexpr int sites_down() const { return ceiling(rows, site_rows); }
  constexpr int sites_across() const { return ceiling(columns, site_columns); }
};

struct Source {
  const Half *own, *empty;
  const char* flags;
};

// A cell, and one that equals it on an empty canvas.
struct Place {
  int frame, y, x, empty_y, empty_x;
};

// The site with this number. alike: the first row, and then column, of sites that equals each.
Place site_at(int site, Form form, const int* alike) {
  int down = form.sites_down(), across = form.sites_across();
  int y = site / across % down, x = site % across;
  return {site / across / down, y * form.site_rows, x * form.site_columns,
          alike[y] * form.site_rows, alike[down + x] * form.site_columns};
}

int offset_of(Form form, int frame, int y, int x) {
  return ((frame * form.rows + y) * form.columns + x) * form.pitch;
}

// In the frame's own map if the frame reaches the cell, and else in the map's empty twin.
const Half* values_at(Place at, Source source, Form form) {
  unsigned line = at.frame * form.sites_down() + unsigned(at.y) / form.site_rows;
  bool reached = source.flags[line * form.sites_across() + unsigned(at.x) / form.site_columns];
  const Half* own = source.own + offset_of(form, at.frame, at.y, at.x);
  const Half* empty = source.empty + offset_of(form, 0, at.empty_y, at.empty_x);
  return reached ? own : empty;
}

// Eight of a thread's sums, as four 8 x 8 matrices in FP16.
template <bool RELU_FIRST> uint4 pack_eight(const float* sums) {
  return {pack<RELU_FIRST>(sums[0], sums[1]), pack<RELU_FIRST>(sums[2], sums[3]),
          pack<RELU_FIRST>(sums[4], sums[5]), pack<RELU_FIRST>(sums[6], sums[7])};
}

// Rows of one chunk start on a multiple of 1024 bytes. Each row's pieces are shuffled by its
// number, so that eight rows share no bank.
constexpr int shuffled(int row, int piece) { return row * ROW_BYTES + 16 * (piece ^ row % 8); }

// How the tensor cores are told of a quarter of such rows: eight from `row` on, and eight more at
// every `gap`. They undo the shuffle by each row's address, so `row` may be any.
unsigned long long operand(unsigned address, int quarter, int row = 0, int gap = 8) {
  unsigned long long shuffling = 1ull << 62, stride = gap * ROW_BYTES / 16;
  return shuffling | stride << 32 | (address / 16 + (1 << 16) + row * ROW_BYTES / 16 + 2 * quarter);
}
