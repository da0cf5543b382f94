// How attention kernels share out a batch.
//
// Picture an item's scores as a matrix. A block holds BLOCK_ROWS of its rows, in one head, and
// walks the columns that they see. Rows are queries and columns keys, unless it is transposed.
//
// Defines: T, WARPS, WARP_ROWS, TENSOR_CORES, ALIGNED, NEIGHBORHOOD.
#include "common/async_copy.cuh"
#include "common/search.cuh"

constexpr int THREADS = WARPS * WARP, BLOCK_ROWS = WARPS * WARP_ROWS;
typedef Real<T> R;

// The compiler loses track of where an address points once that has been stored.
template <class X> INLINE X *in_global(X *address) {
  __builtin_assume(__isGlobal(address));
  return address;
}

// Calls load(count), with a constant if a tile of SIZE is full. One test then serves all of its
// arrays, whose copies share their arithmetic.
template <int SIZE, class Load> INLINE void load_up_to(int count, Load load) {
  if constexpr (!TENSOR_CORES || !ALIGNED || NEIGHBORHOOD) {
    load(count);
  } else if (count >= SIZE) {
    load(SIZE);
  } else {
    __builtin_assume(count < SIZE);
    load(count);
  }
}

struct Range {
  int begin, end;
  INLINE int size() const { return end - begin; }
  INLINE bool is_empty() const { return begin >= end; }
  INLINE bool covers(int first, int count) const { return first >= begin && first + count <= end; }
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

// The items of a launch. `heads` counts the heads of the rows.
struct Batch {
  const i64 *q_offsets, *k_offsets;
  i64 items;
  int heads;
};

// The rows that a block takes at once.
struct Part {
  Range block_sees;
  int first_row;
  int head;              // Of the rows.
  i64 q_start, k_start;  // Of the item, in the batch.
};
