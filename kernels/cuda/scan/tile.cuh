// A block's tile of a general scan: ROWS rows by ACROSS features, whatever items they belong to.
// A thread holds a *stretch* of STRETCH rows of one feature in registers.
//
// A *position* is a row's number in the order of the scan, so it counts from the last row if the
// scan is reversed. Nothing else knows the direction.
//
// Macros: T, THREADS, ACROSS, Factor, STRETCH.
#include "scan/item_of.cuh"

constexpr int DOWN = THREADS / ACROSS, ROWS = DOWN * STRETCH;
static_assert(32 % STRETCH == 0, "a stretch's head flags lie in one word");

// A matrix that may have just one row or one column, which a stride of 0 repeats.
template <class X> struct Matrix {
  const X *data;
  i64 row_stride, column_stride;
  INLINE X at(i64 row, i64 column) const {
    return data[row * row_stride + column * column_stride];
  }
};

// As `_PARAMS` in recurrence.py.
struct ScanParams {
  Matrix<Factor> a;
  Matrix<T> b, initial;
  const i64 *offsets;
  u32 *head_flags;  // A bit for each position, set where an item starts.
  u32 *suspects;    // A bit for each item, set if it must be done again in order.
  i64 rows, features, items, reverse;

  INLINE i64 row_at(i64 position) const { return reverse ? rows - 1 - position : position; }
  INLINE u32 heads_from(i64 position) const { return head_flags[position / 32] >> position % 32; }
  INLINE i64 item_at(i64 position) const { return item_of(offsets, row_at(position), 0, items); }
};

struct Tile {
  const ScanParams &p;
  i64 index, feature, origin;  // `origin` is the tile's first position.
  int down;                    // Which of the tile's stretches this thread has.

  INLINE Tile(const ScanParams &p) : p(p), down(threadIdx.x / ACROSS) {
    const u32 slices = (p.features + ACROSS - 1) / ACROSS;
    index = blockIdx.x / slices;
    feature = i64(blockIdx.x % slices) * ACROSS + threadIdx.x % ACROSS;
    origin = index * ROWS;
  }

  INLINE i64 position(int i) const { return origin + down * STRETCH + i; }
  INLINE bool has(int row) const { return origin + row < p.rows && feature < p.features; }

  // Narrow rows pass through shared memory, so that a warp reads and writes neighbouring addresses.
  // A row of padding after each stretch puts the stretches in different banks.
  static constexpr bool STAGED = ACROSS < WARP;
  INLINE int row_in_memory(int i) const { return STAGED ? i * DOWN + down : down * STRETCH + i; }

  template <bool LOADING, class X> INLINE void exchange(X (&mine)[STRETCH]) const {
    if constexpr (STAGED) {
      typedef Choose<(sizeof(Factor) > sizeof(T)), Factor, T> Widest;
      X *cells = reinterpret_cast<X *>(staging<Widest>()) + threadIdx.x % ACROSS;
      auto cell = [&](bool as_in_memory, int i) -> X & {
        const int row = as_in_memory ? row_in_memory(i) : down * STRETCH + i;
        return cells[(row + row / STRETCH) * ACROSS];
      };
      UNROLL for (int i = 0; i < STRETCH; i++) cell(LOADING, i) = mine[i];
      __syncthreads();
      UNROLL for (int i = 0; i < STRETCH; i++) mine[i] = cell(!LOADING, i);
      __syncthreads();
    }
  }

  template <class X> INLINE static X *staging() {
    __shared__ X cells[(ROWS + DOWN) * ACROSS];
    return cells;
  }

  // Rows before `first_row` of the tile, and past the end, read as 0. `exchange` must follow.
  template <class X> INLINE void load(Matrix<X> from, int first_row, X (&mine)[STRETCH]) const {
    UNROLL for (int i = 0; i < STRETCH; i++) {
      const int row = row_in_memory(i);
      mine[i] = row >= first_row && has(row) ? from.at(p.row_at(origin + row), feature) : X{};
    }
  }

  INLINE void store(T *out, T (&mine)[STRETCH]) const {
    exchange<false>(mine);
    UNROLL for (int i = 0; i < STRETCH; i++) {
      const int row = row_in_memory(i);
      if (has(row)) out[p.row_at(origin + row) * p.features + feature] = mine[i];
    }
  }
};
