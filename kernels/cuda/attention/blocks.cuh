// How attention kernels share out a batch.
//
// Picture an item's scores as a matrix. A block *holds* BLOCK_ROWS of its rows, in one head, and
// *walks* the columns that they see. Rows are queries and columns keys, unless it is transposed.
// It has WARPS warps of WARP_ROWS rows each, and loads TILE columns at a time.
//
// q and k have HEAD features, and v has VALUE_HEAD. If ALIGNED, their rows can be read 16 bytes at
// a time. SCORED, PAGED and NEIGHBORHOOD say that the problem has scoring options, a page table or
// windows. SHARED_BYTES is the launch's dynamic shared memory, against which layouts are checked.
// DECODE says that the kernel is that of decode/, whose blocks hold all the heads of a GQA group.
//
// The outputs of very wide values do not fit in one warp's registers. The block then has its WARPS
// warps once for each of VALUE_SLICES slices of the features.
//
// Macros: ALIGNED, NEIGHBORHOOD, PAGED, DECODE, TENSOR_CORES, WARPS, WARP_ROWS, VALUE_SLICES.
#include "attention/params.cuh"
#include "common/async_copy.cuh"
#include "common/search.cuh"

constexpr int THREADS = VALUE_SLICES * WARPS * WARP, BLOCK_ROWS = WARPS * WARP_ROWS;

// Tells the compiler that an address is in global memory, which it forgets once that is stored.
template <class X> INLINE X *in_global(X *address) {
  __builtin_assume(__isGlobal(address));
  return address;
}

// Calls load(count), with a constant if a tile of SIZE is full. So one test serves all of the
// tile's arrays, and their copies share their address arithmetic.
template <int SIZE, class Load> INLINE void load_up_to(int count, Load load) {
  if constexpr (!TENSOR_CORES || !ALIGNED || NEIGHBORHOOD || PAGED) {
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

// Divides numbers in [0, 2**31) exactly, by a multiplication.
struct Divisor {
  u32 inverse;
  int shift;

  INLINE static Divisor of(u32 divisor) {
    const int shift = 32 - __clz(divisor - 1);
    if (divisor == 1u << shift) return {1u << 31, shift};
    return {u32((1ull << 31 + shift) / divisor + 1), shift};
  }
  INLINE int divide(u32 number) const { return __umulhi(2 * number, inverse) >> shift; }
};

// GQA packing. If DECODE, an item has a row for each query and each head of one group, and heads
// vary fastest. Otherwise a row is a query. One thread sets this, before the block's first barrier.
__shared__ struct {
  int size;
  Divisor by_size;
} gqa_group;

INLINE int query_of(int row) { return DECODE ? gqa_group.by_size.divide(row) : row; }
INLINE int head_of(int first_head, int row) {
  return DECODE ? first_head + row - query_of(row) * gqa_group.size : first_head;
}

// Item b's blocks of rows start at number offsets[b] / BLOCK_ROWS + b. That leaves every item
// enough numbers, and needs only the row and item counts for the grid; spare blocks return.
//
// The `+ b` is for each item's last, partly filled block. A launch of long items needs that only
// once in `least_length` rows, so thousands of short items between them cost it no blocks.
struct BlockNumbers {
  const i64 *offsets;
  int least_length = 0;

  INLINE i64 operator()(i64 item) const {
    const u64 start = __ldg(offsets + item);
    const u64 long_items = start >> 31 - __clz(least_length | 1);  // At most, before this one.
    return start / BLOCK_ROWS + (least_length ? min(u64(item), long_items) : item);
  }
  // The whole warp must call this.
  INLINE i64 item_of(i64 number, i64 items) const {
    return last_item_up_to<WARP>(number, items - 1, *this);
  }
};

// The rows that a block takes at once.
struct Part {
  Range block_sees;  // The columns that the block walks.
  int first_row;
  int head;              // Of the rows.
  i64 q_start, k_start;  // The item's first rows. If PAGED, `k_start` is a place in the page table.
};
