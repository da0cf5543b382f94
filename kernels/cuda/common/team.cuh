// The threads at work on one piece: ROWS of them down its rows, by LANES across its features.
//
// Defines: THREADS, LANES (a power of two, up to a warp).
#include "common/numbers.cuh"

template <int TEAM_ROWS> struct Team {
  static constexpr int ROWS = TEAM_ROWS;
  INLINE static int row() { return threadIdx.x / LANES % ROWS; }

  // Joins the values of the threads in each column, in a fixed order, and gives all the result.
  template <class Value, int N, class Join>
  INLINE static void share(Pack<Value, N> &values, Join join) {
    UNROLL for (int distance = LANES; distance < LANES * ROWS && distance < WARP; distance *= 2) {
      UNROLL for (Value &value : values.at) value = join(value, shuffle_xor(value, distance));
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
          values.at[i] = warp ? join(values.at[i], next.at[i]) : next.at[i];
        }
      }
    }
  }
};

typedef Team<1> RowTeam;
typedef Team<WARP / LANES> WarpTeam;
typedef Team<THREADS / LANES> BlockTeam;
