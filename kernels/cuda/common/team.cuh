// A *team* is the threads that reduce one run of rows together: ROWS of them down the rows, times
// LANES across the features. LANES is a power of two, up to a warp.
// Macros: THREADS, LANES.
#include "common/numbers.cuh"

template <int TEAM_ROWS> struct Team {
  static constexpr int ROWS = TEAM_ROWS;
  INLINE static int row() { return threadIdx.x / LANES % ROWS; }

  // Combines the values of each column of threads in a fixed order. All of them get the result.
  template <class Value, int N, class Op>
  INLINE static void all_reduce(Pack<Value, N> &values, Op op) {
    UNROLL for (int distance = LANES; distance < LANES * ROWS && distance < WARP; distance *= 2) {
      UNROLL for (Value &value : values.at) value = op(value, shuffle_xor(value, distance));
    }
    if constexpr (LANES * ROWS > WARP) {
      __shared__ Pack<Value, N> of_warp[THREADS / WARP][LANES];
      __syncthreads();
      const int lane = threadIdx.x % WARP;
      if (lane < LANES) store_shared(of_warp[threadIdx.x / WARP][lane].at, values);
      __syncthreads();
      UNROLL for (int warp = 0; warp < THREADS / WARP; warp++) {
        const Pack<Value, N> next = load<N>(of_warp[warp][threadIdx.x % LANES].at);
        UNROLL for (int i = 0; i < N; i++) {
          values.at[i] = warp ? op(values.at[i], next.at[i]) : next.at[i];
        }
      }
    }
  }
};

typedef Team<1> RowTeam;
typedef Team<WARP / LANES> WarpTeam;
typedef Team<THREADS / LANES> BlockTeam;
