// Layer, RMS and L2 normalisation. A team takes one row, and reads it once, or twice if it is wide.
// Macros: T, VECTOR, WIDE.
#include "layers/norm_moments.cuh"

ROWWISE_KERNEL
norm_rows(T *__restrict__ out, const T *__restrict__ x, const T *__restrict__ weight,
          const T *__restrict__ bias, i64 rows, i64 features, double eps) {
  const i64 row = i64(blockIdx.x) * TEAMS + team_index();
  const bool has_row = TEAMS == 1 || row < rows;
  x += row * features, out += row * features;

  const Held whole_row = WIDE ? Held{} : hold(x, Slice::from(0, has_row ? features : 0));
  auto for_each_vector = [&](i64 columns, auto visit) {
    for_each_slice(has_row ? columns : 0, [&](Slice slice) {
      const Held held = WIDE ? hold(x, slice) : whole_row;
      slice.for_each_vector([&](int i, i64 column) { visit(held.at[i], column); });
    });
  };

  const Moments moments = row_moments<false>(features, eps, [&](i64 columns, auto visit) {
    for_each_vector(columns, [&](Vector own, i64) {
      UNROLL for (int v = 0; v < VECTOR; v++) visit(own[v], 0);
    });
  });
  for_each_vector(features, [&](Vector own, i64 column) {
    const Vector gain = read_or(weight, column, 1), offset = read_or(bias, column, 0);
    auto result = [&](int v) { return moments.normalise(own[v]) * gain[v] + offset[v]; };
    Vector::of(result).write(out + column);
  });
}
