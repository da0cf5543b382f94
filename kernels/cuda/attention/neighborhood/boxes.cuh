// The geometry of neighborhood attention. A block's rows are a box of the item's grid, within one
// dilation group, and its columns are the box that those see. Each box is numbered in C order from
// 0, with no gaps. So a warp's rows are a slab, and what they see lies in one run of columns.
//
// Macros: WARPS, WARP_ROWS, D_K, D_V.
#include "attention/neighborhood/axis.cuh"

static_assert(BLOCK_ROWS <= 64 && WARP % WARP_ROWS == 0, "a set of rows is a u64");
constexpr bool ROWS_ARE_KEYS = D_K || D_V;

struct Point {
  int at[AXES];
};

// The numbering of a box.
struct alignas(16) Order {
  static constexpr bool IS_EVEN = false;
  Divisor by_plane, by_line;
  // A place is a sum of multiples of these. Its terms may wrap around, but the sum is right.
  u32 origin, per_plane, per_line, per_number;

  INLINE int place(int number) const {
    return origin + by_plane.divide(number) * per_plane + by_line.divide(number) * per_line +
           number * per_number;
  }
};

struct Box {
  Order order;
  Point corner, extents;  // In positions of the dilation group.

  // From the corner.
  INLINE Point point(int number) const {
    const int planes = order.by_plane.divide(number), lines = order.by_line.divide(number);
    return {{planes, lines - planes * extents.at[1], number - lines * extents.at[2]}};
  }
};

struct Geometry {
  Box held, walked;
  AxisWindow windows[AXES];
  Point members;    // Of the dilation group.
  Point steps;      // The rows from one position of `held` to the next.
  u64 combs[AXES];  // A bit at every multiple of the step.
  int rows, columns;
  Range any[WARPS], all[WARPS];

  INLINE Order row_order() const { return held.order; }
  INLINE Order column_order() const { return walked.order; }
  // For the warp whose rows start at `first`: a run of columns that holds all that any row sees,
  // and a run that every row sees.
  INLINE Range seen_by_any(int first) const { return any[u32(first) / WARP_ROWS]; }
  INLINE Range seen_by_all(int first) const { return all[u32(first) / WARP_ROWS]; }
  INLINE bool sees_nothing(int) const { return false; }  // Everything sees itself.

  // The positions that a query or a key is paired with along one axis.
  INLINE Range partners(int axis, int position, bool is_key) const {
    return is_key ? windows[axis].queries_of(position, members.at[axis])
                  : windows[axis].keys_of(position, members.at[axis]);
  }

  // Sets `any` and `all` for the calling warp, with a lane for each of its rows.
  INLINE void survey() {
    const int warp = threadIdx.x / WARP, first = warp * WARP_ROWS;
    const Point row = held.point(min(first + int(threadIdx.x % WARP_ROWS), rows - 1));
    int begin = 0, last = 0, count = 1;
    UNROLL for (int axis = 0; axis < AXES; axis++) {
      const int extent = walked.extents.at[axis], corner = walked.corner.at[axis];
      if (extent == 1) continue;
      const Range seen = partners(axis, held.corner.at[axis] + row.at[axis], ROWS_ARE_KEYS);
      begin = begin * extent + seen.begin - corner, last = last * extent + seen.end - 1 - corner;
      count *= seen.size();
    }
    Range hull{begin, last + 1}, shared = hull.size() == count ? hull : Range{0, 0};
    UNROLL for (int distance = 1; distance < WARP_ROWS; distance *= 2) {
      const Range a = shuffle_xor(hull, distance), b = shuffle_xor(shared, distance);
      hull = {min(hull.begin, a.begin), max(hull.end, a.end)};
      shared = {max(shared.begin, b.begin), min(shared.end, b.end)};
    }
    if (threadIdx.x % WARP == 0) any[warp] = first < rows ? hull : Range{0, 0}, all[warp] = shared;
    __syncwarp();
  }

  // A bit for each row that sees a column. Those rows form a box, so their bits are the product of
  // one pattern for each axis, with no carries. No pattern is empty, as the column is walked.
  INLINE u64 rows_that_see(int column) const {
    const Point point = walked.point(column);
    u64 bits = 1;
    UNROLL for (int axis = 0; axis < AXES; axis++) {
      const int extent = held.extents.at[axis], corner = held.corner.at[axis];
      if (extent == 1) continue;
      const Range seers = partners(axis, walked.corner.at[axis] + point.at[axis], !ROWS_ARE_KEYS);
      const Range mine{max(seers.begin - corner, 0), min(seers.end - corner, extent)};
      const int step = steps.at[axis];
      bits *= (combs[axis] & ~0ull >> 64 - mine.size() * step) << mine.begin * step;
    }
    return bits;
  }
  INLINE bool sees(int row, int column) const { return rows_that_see(column) >> row & 1; }
};

// For each column of a tile, the rows that see it: a pair then costs one test of a bit. Tiles start
// at multiples of COLUMNS.
template <int COLUMNS> struct Mask {
  static constexpr int WORDS = (BLOCK_ROWS + 31) / 32, BYTES = COLUMNS * sizeof(u64);
  u8 *base;  // (WORDS, COLUMNS) words.

  struct Seen {
    const u32 *words;
    u32 bit;
    INLINE bool has(u32 first, int i) const { return (words + first % COLUMNS)[i] & bit; }
    INLINE void hide_unless_seen(u32 first, int i, float &score) const {
      if (!has(first, i)) score = -infinity<float>();
    }
  };

  // The whole block calls this, and a barrier must follow.
  INLINE void fill(const Geometry &geometry, int first) const {
    static_assert(COLUMNS <= THREADS);
    if (threadIdx.x >= COLUMNS) return;
    const int column = first + threadIdx.x;
    const u64 bits = column < geometry.columns ? geometry.rows_that_see(column) : 0;
    UNROLL for (int i = 0; i < WORDS; i++) words(i)[threadIdx.x] = bits >> 32 * i;
  }
  // For row `row` of the warp whose rows start at `first`.
  INLINE Seen seen_by(const Geometry &, u32 first, int row) const {
    return {words(first / 32), 1u << (first + row) % 32};
  }

 private:
  INLINE u32 *words(int i) const { return reinterpret_cast<u32 *>(base) + i * COLUMNS; }
};
