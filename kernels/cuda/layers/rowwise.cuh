// A team of TEAM threads works along one row of a matrix. TEAM is a power of two, or whole warps.
//
// Its registers hold a *slice* of the row: HELD vectors of VECTOR elements in each thread. A slice
// is the whole row unless rows are WIDE, and then the team is the whole block.
//
// Macros: T, THREADS, HELD, TEAM, VECTOR, WIDE.
#define LANES 1
#include "common/packed.cuh"
#include "common/team.cuh"

typedef Packed<VECTOR> Vector;
constexpr int TEAMS = THREADS / TEAM, STEP = TEAM * VECTOR, SLICE = HELD * STEP;

// Without the second bound, the compiler spills registers in order to fit more blocks.
#define ROWWISE_KERNEL extern "C" __global__ void __launch_bounds__(THREADS, 512 / THREADS)

INLINE int team_index() { return TEAMS == 1 ? 0 : threadIdx.x / TEAM; }
INLINE int team_member() { return Team<TEAM>::row(); }

// Replaces each value with its reduction over the team. A team with no row must call it too.
template <class Op, class... Values>
INLINE void team_reduce(Op op, R neutral, Values &...values) {
  constexpr int N = sizeof...(Values), WARPS = TEAM / WARP;
  Pack<R, N> own = {{values...}};
  Team<(TEAM < WARP ? TEAM : WARP)>::all_reduce(own, op);
  if constexpr (WARPS > 1) {  // Each lane reads just one warp's values, to spare registers.
    typedef Team<(WARPS > 8 ? 16 : WARPS > 4 ? 8 : WARPS > 2 ? 4 : 2)> Lanes;
    static_assert(WARPS <= Lanes::ROWS, "a lane for each warp");
    __shared__ Pack<R, N> of_warp[THREADS / WARP];
    __syncthreads();
    if (threadIdx.x % WARP == 0) store_shared(of_warp[threadIdx.x / WARP].at, own);
    __syncthreads();
    UNROLL for (R &value : own.at) value = neutral;
    if (Lanes::row() < WARPS) own = load<N>(of_warp[team_index() * WARPS + Lanes::row()].at);
    Lanes::all_reduce(own, op);
  }
  int i = 0;
  ((values = own.at[i++]), ...);
}

template <class... Values> INLINE void team_sum(Values &...values) {
  team_reduce([](R a, R b) { return a + b; }, 0, values...);
}

// The columns of a row from `start` on, as many as a team holds.
struct Slice {
  i64 start;
  int size;
  INLINE static Slice from(i64 start, i64 columns) {
    return {start, int(WIDE ? min(columns - start, i64(SLICE)) : columns)};
  }
  // Calls `visit(i, column)` for each of this thread's vectors.
  template <class Visit> INLINE void for_each_vector(Visit visit) const {
    UNROLL for (int i = 0; i < HELD; i++) {
      const int at = team_member() * VECTOR + i * STEP;
      if (at < size) visit(i, start + at);
    }
  }
};

template <class Visit> INLINE void for_each_slice(i64 columns, Visit visit) {
  if constexpr (WIDE) {
    NO_UNROLL
    for (i64 start = 0; start < columns; start += SLICE) visit(Slice::from(start, columns));
  } else {
    visit(Slice::from(0, columns));
  }
}

// One thread's part of a slice.
struct Held { Vector at[HELD]; };

INLINE Held hold(const T *row, Slice slice) {
  Held held = {};
  slice.for_each_vector([&](int i, i64 column) { held.at[i] = Vector::read(row + column); });
  return held;
}
