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

// Rows of one chunk start on a multiple of 1024 bytes. Each row's pieces are shuffled by its
// number, so that eight rows share no bank.
constexpr int shuffled(int row, int piece) { return row * ROW_BYTES + 16 * (piece ^ row % 8); }
constexpr int piece_at(int rows, int row, int piece) {
  return SWIZZLE ? shuffled(row, piece) : 16 * (piece * rows + row);
}

// How the tensor cores are told of 16 channels of such rows: eight from `row` on, and eight more
// at every `gap`.
unsigned long long operand(unsigned address, int rows, int quarter, int row = 0, int gap = 8) {
  if (!SWIZZLE) return (unsigned long long)gap << 32 | (rows << 16) + (address >> 4) + 2 * quarter * rows + row;
  unsigned long long shuffling = 1ull << 62, stride = gap * ROW_BYTES / 16;
  return shuffling | stride << 32 | (address / 16 + (1 << 16) + row * ROW_BYTES / 16 + 2 * quarter);
}
