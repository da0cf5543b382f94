// What all attention kernels share: which pairs of an item are visible, and which block takes them.
//
// Picture an item's scores as a matrix. A block holds BLOCK_ROWS of its rows, in one head, and
// walks the columns that they see. Rows are queries and columns keys, unless it is transposed.
//
// Defines: T, WARPS, WARP_ROWS.
#include "async_copy.cuh"
#include "search.cuh"

constexpr int THREADS = WARPS * WARP, BLOCK_ROWS = WARPS * WARP_ROWS;
typedef Real<T> R;

// The compiler loses track of where an address points once that has been stored.
template <class X> INLINE X *in_global(X *address) {
  __builtin_assume(__isGlobal(address));
  return address;
}

// Rows of one head. Strides are in elements.
struct alignas(16) Rows {
  const T *first;
  i64 stride;
  INLINE const T *at(int row) const { return in_global(first) + row * stride; }
  INLINE Rows moved(i64 elements) const { return {first + elements, stride}; }
};

struct Range {
  int begin, end;
  INLINE bool is_empty() const { return begin >= end; }
  INLINE bool covers(int first, int count) const { return first >= begin && first + count <= end; }
};

// Rows and columns are numbered within their item, which the caller keeps below 2**29 of each.
struct Band {
  int rows, columns;
  int reach_back, reach_ahead;  // Row i sees columns i - reach_back to i + reach_ahead.

  // Sets the reach from the options of `attention` in interface.py. The rows must be queries.
  INLINE void limit(int left, int right, int top_left) {
    const int shift = top_left ? 0 : columns - rows;
    reach_back = left < 0 ? rows : left - shift;
    reach_ahead = right < 0 ? columns : right + shift;
  }
  INLINE Band transposed() const { return {columns, rows, reach_ahead, reach_back}; }

  // The columns that some row in [first, first + count) sees.
  INLINE Range seen_by_any(int first, int count) const {
    if (first >= rows) return {0, 0};
    const int last = min(first + count, rows) - 1;
    return {max(first - reach_back, 0), min(last + reach_ahead + 1, columns)};
  }
  // The columns that one row sees. A row past the last stands in for the last.
  INLINE Range seen_by(int row) const { return seen_by_any(min(row, rows - 1), 1); }
  // The columns that all of [first, first + count) see.
  INLINE Range seen_by_all(int first, int count) const {
    const int last = min(first + count, rows) - 1;
    return {max(last - reach_back, 0), min(first + reach_ahead + 1, columns)};
  }
};

// Item b's blocks of rows start at number offsets[b] / BLOCK_ROWS + b. That leaves every item
// enough numbers, and needs only the row and item counts for the grid; spare blocks return.
struct BlockNumbers {
  const i64 *offsets;

  INLINE i64 operator()(i64 item) const {
    return i64(u64(__ldg(offsets + item)) / BLOCK_ROWS) + item;
  }
  // The whole warp must call this.
  INLINE i64 item_of(i64 number, i64 items) const {
    return last_item_up_to<WARP>(number, items - 1, *this);
  }
};
