// Finds a group's matrices. `kernels/matrices.py` explains lines, and the slots of split-K.
// Macros: T.
#include "common/numbers.cuh"

// Unsigned sums wrap.
typedef Choose<is_same<T, i64>, u64, Real<T>> Sum;

template <bool RAGGED> struct Side {
  const i64 *offsets;
  i64 size;
  INLINE u64 start(i64 group) const { return RAGGED ? __ldg(offsets + group) : group * size; }
  INLINE u64 of(i64 group) const { return RAGGED ? start(group + 1) - start(group) : size; }
};

// A place in a matrix, in elements from the start of its array.
struct Corner {
  i64 offset, line_stride;
};

template <bool ROWS, bool BOTH_RAGGED> struct Lines {
  const i64 *starts;
  i64 start_stride, head_stride, line_stride, step;

  INLINE i64 start(i64 group) const { return starts ? __ldg(starts + group) : group; }

  INLINE Corner at(i64 group, i64 head, i64 row, i64 column, i64 rows, i64 columns) const {
    const i64 stride = BOTH_RAGGED ? line_stride * (ROWS ? columns : rows) : line_stride;
    const i64 within = ROWS ? row * stride + column * step : column * stride + row * step;
    return {start(group) * start_stride + head * head_stride + within, stride};
  }
};
