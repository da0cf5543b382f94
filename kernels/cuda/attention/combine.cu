// The second step of split-KV: joins the results of the splits of each query's keys.
//
// Each split has left its row_max, and relative to that its row_sum and its undivided outputs.
// A block takes WARP features of one query and head, and its warps take the splits in turn. Every
// sum has a fixed order.
//
// Macros: T, WARPS.
#include "common/numbers.cuh"

typedef Real<T> R;
struct alignas(2 * sizeof(R)) RowStats {
  R row_max, row_sum;
};

// `outputs` is (queries, heads, num_splits, features). `unit` turns a row_max into a natural log.
extern "C" __global__ void __launch_bounds__(WARPS * WARP)
attention_combine(T *out, R *lse, const R *__restrict__ outputs, const RowStats *__restrict__ stats,
                  int num_splits, int features, double unit) {
  const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  const u32 slices = (features + WARP - 1) / WARP;
  const i64 row = blockIdx.x / slices;
  const int feature = blockIdx.x % slices * WARP + lane;
  stats += row * num_splits, outputs += row * num_splits * features + min(feature, features - 1);

  R row_max = -infinity<R>();
  for (int i = lane; i < num_splits; i += WARP) row_max = fmax(row_max, stats[i].row_max);
  UNROLL for (int distance = 1; distance < WARP; distance *= 2) {
    row_max = fmax(row_max, shuffle_xor(row_max, distance));
  }
  if (row_max == -infinity<R>()) row_max = 0;

  R row_sum = 0, value = 0;
  _Pragma("unroll 4")
  for (int i = warp; i < num_splits; i += WARPS) {
    const RowStats split = stats[i];
    const R rescale = exponential((split.row_max - row_max) * R(unit));
    row_sum += rescale * split.row_sum, value += rescale * outputs[i64(i) * features];
  }
  __shared__ R row_sums[WARPS][WARP], values[WARPS][WARP];
  row_sums[warp][lane] = row_sum, values[warp][lane] = value;
  __syncthreads();
  if (warp > 0 || feature >= features) return;
  UNROLL for (int i = 1; i < WARPS; i++) row_sum += row_sums[i][lane], value += values[i][lane];
  out[row * features + feature] = narrow<T>(row_sum == 0 ? 0 : value * reciprocal(row_sum));
  if (feature == 0) lse[row] = row_max * R(unit) + log_base_two(row_sum) * R(LN_2);
}
