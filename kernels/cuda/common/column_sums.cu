// The column sums of one or two matrices of partial sums, LANES columns to a block.
// The totals are float64, so the error does not grow with the rows. They are too few to be slow.
// Macros: T, THREADS, LANES.
#include "common/team.cuh"

// `partials` is (1 or 2, rows, columns).
extern "C" __global__ void __launch_bounds__(THREADS)
column_sums(T *__restrict__ first_out, T *__restrict__ second_out,
             const Real<T> *__restrict__ partials, i64 rows, i64 columns) {
  const u32 blocks_each = (columns + LANES - 1) / LANES, matrix = blockIdx.x / blocks_each;
  const i64 column = i64(blockIdx.x % blocks_each) * LANES + threadIdx.x % LANES;
  partials += matrix * rows * columns + column;

  constexpr int AT_ONCE = 8;
  Pack<double, 1> total = {};
  for (i64 base = BlockTeam::row(); base < rows; base += AT_ONCE * BlockTeam::ROWS) {
    Real<T> terms[AT_ONCE];
    UNROLL for (int i = 0; i < AT_ONCE; i++) {
      const i64 row = base + i * BlockTeam::ROWS;
      terms[i] = row < rows && column < columns ? partials[row * columns] : 0;
    }
    UNROLL for (int half = AT_ONCE / 2; half > 0; half /= 2) {
      UNROLL for (int i = 0; i < half; i++) terms[i] += terms[i + half];
    }
    total.at[0] += terms[0];
  }
  BlockTeam::all_reduce(total, [](double a, double b) { return a + b; });
  if (BlockTeam::row() == 0 && column < columns) {
    (matrix ? second_out : first_out)[column] = narrow<T>(Real<T>(total.at[0]));
  }
}
