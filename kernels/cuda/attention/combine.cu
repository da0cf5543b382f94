// Joins the pieces into which forward.cu has split each query's keys.
//
// A piece has left its pivot, and about that pivot its sum of weights and its weighted sums of
// values. A block takes WARP features of one query and head, and its warps take the pieces in turn.
// Every sum has a fixed order.
//
// Defines: T, WARPS.
#include "common/numbers.cuh"

typedef Real<T> R;
struct alignas(2 * sizeof(R)) Tally {
  R top, sum;
};

// `sums` is (queries, heads, pieces, features). `unit` turns the tops into natural logs.
extern "C" __global__ void __launch_bounds__(WARPS * WARP)
attention_merge(T *out, R *lse, const R *__restrict__ sums, const Tally *__restrict__ tallies,
                int pieces, int features, double unit) {
  const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  const u32 slices = (features + WARP - 1) / WARP;
  const i64 row = blockIdx.x / slices;
  const int feature = blockIdx.x % slices * WARP + lane;
  tallies += row * pieces, sums += row * pieces * features + min(feature, features - 1);

  R top = -infinity<R>();
  for (int i = lane; i < pieces; i += WARP) top = fmax(top, tallies[i].top);
  UNROLL for (int distance = 1; distance < WARP; distance *= 2) {
    top = fmax(top, shuffle_xor(top, distance));
  }
  const R pivot = top == -infinity<R>() ? 0 : top;

  R weight = 0, value = 0;
  _Pragma("unroll 4")
  for (int i = warp; i < pieces; i += WARPS) {
    const Tally tally = tallies[i];
    const R share = exponential((tally.top - pivot) * R(unit));
    weight += share * tally.sum, value += share * sums[i64(i) * features];
  }
  __shared__ R weights[WARPS][WARP], values[WARPS][WARP];
  weights[warp][lane] = weight, values[warp][lane] = value;
  __syncthreads();
  if (warp > 0 || feature >= features) return;
  UNROLL for (int i = 1; i < WARPS; i++) weight += weights[i][lane], value += values[i][lane];
  out[row * features + feature] = narrow<T>(weight == 0 ? 0 : value * reciprocal(weight));
  if (feature == 0) lse[row] = pivot * R(unit) + log_base_two(weight) * R(LN_2);
}
