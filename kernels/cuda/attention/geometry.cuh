// Which rows a block holds, which columns it meets and which pairs are visible. This is all that
// attention and neighborhood attention differ in, and each of the two offers the same names:
//
//   Limits         the kernel's argument that says what a query sees
//   Geometry       numbers rows and columns, and bounds the columns that a warp's rows see
//   Order          turns those numbers into places in the item
//   Mask           says which columns of one tile a row sees, using BYTES of shared memory
//   for_each_part  finds the block's rows
//
// Defines: those of scoring.cuh, NEIGHBORHOOD.
#include "attention/blocks.cuh"
#include "attention/scoring.cuh"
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

// From an array of (rows, heads, features), in which the item starts at row `start`.
INLINE Rows rows_of(Order order, const T *array, i64 row_stride, i64 head_stride, i64 start,
                    int head) {
  return {order, array + start * row_stride + head * head_stride, row_stride};
}
