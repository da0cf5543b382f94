// The *geometry* says which rows a block holds, which columns it meets and which pairs are visible.
// Attention has a band and neighborhood attention has boxes, and they differ in nothing else.
// Each of the two offers the same names:
//
//   Geometry       numbers rows and columns, and bounds the columns that a warp's rows see
//   Order          turns those numbers into places in the item
//   Mask           says which columns of one tile a row sees, using BYTES of shared memory
//   for_each_part  finds the block's rows
//
// Macros: T, NEIGHBORHOOD.
#include "attention/blocks.cuh"
#include "attention/scoring.cuh"
#include "attention/skipping.cuh"
#if NEIGHBORHOOD
#include "attention/neighborhood/parts.cuh"
#else
#include "attention/band.cuh"
#endif

// An item's rows of one head, by their numbers in an order. Strides are in elements.
struct alignas(16) Rows : Order {
  const T *first;
  i64 stride;
  INLINE const T *at(int row) const { return in_global(first) + place(row) * stride; }
  INLINE Rows moved(i64 elements) const { return {*this, first + elements, stride}; }
};

// The item starts at row `start` of `array`.
INLINE Rows rows_of(Order order, const Strided &array, i64 start, int head) {
  const i64 stride = array.row_stride;
  return {order, array.data + start * stride + head * array.head_stride, stride};
}

// An item's queries in all the heads of a GQA group, by the numbers of their packed rows.
struct alignas(16) GroupRows {
  static constexpr bool IS_EVEN = false;
  Rows first_head;
  i64 head_stride;

  INLINE const T *at(int row) const {
    return first_head.at(query_of(row)) + head_of(0, row) * head_stride;
  }
};

// An item's keys or values of one head, found through its row of the page table.
struct alignas(16) PagedRows {
  static constexpr bool IS_EVEN = false;
  Rows pool;  // The rows of all pages.
  const int *pages;
  Divisor by_page;
  int page_size, last;

  // Loaders also ask where a tile's padding lies. That must not read past the item's last page.
  INLINE const T *at(int row) const {
    const int key = min(row, last), page = by_page.divide(key);
    const i64 place = i64(__ldg(pages + page)) * page_size + (key - page * page_size);
    return pool.at(0) + place * pool.stride;
  }
};
