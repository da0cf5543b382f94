// The gradients of a norm. A block takes one slice of a run of rows, a row for each team at a time.
// A thread stays with the same columns, so it sums their weight and bias gradients in registers.
// `common/column_sums.cu` adds up what the blocks leave.
//
// Wide rows get their moments from an earlier launch, `wide_moments`. Others are read only once.
//
// Macros: T, THREADS, HELD, MOMENTS, TEAM, VECTOR, WIDE.
#include "layers/norm_moments.cuh"

static_assert(sizeof(Moments) == MOMENTS * sizeof(R), "the launcher allocates MOMENTS for each");

struct Operands {
  Held x, grad;

  template <class Gains, class Visit>
  INLINE void walk(Slice slice, Gains gains, Visit visit) const {
    slice.for_each_vector([&](int i, i64) {
      const Vector gain = gains(i);
      UNROLL for (int v = 0; v < VECTOR; v++) visit(x.at[i][v], grad.at[i][v] * gain[v]);
    });
  }
};

#if WIDE
ROWWISE_KERNEL
wide_moments(Moments *__restrict__ stored, const T *__restrict__ x, const T *__restrict__ weight,
             const T *__restrict__ grad, i64 features, double eps) {
  x += blockIdx.x * features, grad += blockIdx.x * features;
  const Moments moments = row_moments<true>(features, eps, [&](i64 columns, auto visit) {
    for_each_slice(columns, [&](Slice slice) {
      const Operands operands = {hold(x, slice), hold(grad, slice)};
      Held gains = {};
      slice.for_each_vector([&](int i, i64 column) { gains.at[i] = read_or(weight, column, 1); });
      operands.walk(slice, [&](int i) { return gains.at[i]; }, visit);
    });
  });
  if (threadIdx.x == 0) stored[blockIdx.x] = moments;
}
#endif

// One thread's sums down its columns.
struct ColumnSums {
  Pack<R, VECTOR> at[HELD];

  // Adds those of all teams, in a fixed order. Every thread of the block must call it.
  INLINE void write_block_totals(R *to, Slice slice) {
    constexpr int APART = TEAM < WARP ? WARP : TEAM;  // The teams of a warp are added first.
    UNROLL for (auto &sums : at) {
      UNROLL for (int distance = TEAM; distance < WARP; distance *= 2) {
        UNROLL for (R &sum : sums.at) sum += shuffle_xor(sum, distance);
      }
      if constexpr (APART < THREADS) {
        __shared__ R of_thread[VECTOR][THREADS];
        __syncthreads();
        UNROLL for (int v = 0; v < VECTOR; v++) of_thread[v][threadIdx.x] = sums.at[v];
        __syncthreads();
        NO_UNROLL for (int other = APART; other < THREADS && team_index() == 0; other += APART) {
          UNROLL for (int v = 0; v < VECTOR; v++) sums.at[v] += of_thread[v][threadIdx.x + other];
        }
      }
    }
    if (team_index() > 0) return;
    slice.for_each_vector([&](int i, i64 column) { store(to + column, at[i]); });
  }
};

// Where registers allow, a team prefetches its next row while it works on this one.
constexpr bool PREFETCHES = HELD * (sizeof(Vector) < 4 ? 4 : sizeof(Vector)) <= 32;

// `weight_sums` and `bias_sums` have a row for each run, or are null. `x` and `grad` are not
// __restrict__, or the compiler would put off the prefetch until after the barriers.
ROWWISE_KERNEL
norm_backward(T *__restrict__ d_x, R *__restrict__ weight_sums, R *__restrict__ bias_sums,
              const T *x, const T *__restrict__ weight, const T *grad,
              const Moments *__restrict__ stored, i64 rows, i64 features, int run_rows,
              int slices, double eps) {
  const u32 run = WIDE ? blockIdx.x / slices : blockIdx.x;
  const Slice slice = Slice::from(WIDE ? i64(blockIdx.x % slices) * SLICE : 0, features);
  const i64 first_row = i64(run) * run_rows;
  const int count = min(rows - first_row, i64(run_rows));
  auto slice_of = [&](int row) { return Slice{slice.start, row < count ? slice.size : 0}; };
  auto start_of = [&](int row) { return (first_row + row) * features; };
  auto read = [&](int row) {
    const i64 start = start_of(row);
    return Operands{hold(x + start, slice_of(row)), hold(grad + start, slice_of(row))};
  };

  Operands next = PREFETCHES ? read(team_index()) : Operands{};

  __shared__ Vector weights[HELD][TEAM];  // Registers have no room for them.
  auto gains = [&](int i) { return weights[i][team_member()]; };
  slice.for_each_vector([&](int i, i64 column) {
    if (team_index() == 0) weights[i][team_member()] = read_or(weight, column, 1);
  });
  __syncthreads();

  ColumnSums d_weight = {}, d_bias = {};
  NO_UNROLL for (int done = 0; done < count; done += TEAMS) {
    const int row = done + team_index();
    const Operands own = PREFETCHES ? next : read(row);
    if constexpr (PREFETCHES) next = read(row + TEAMS);
    auto walk = [&](i64, auto visit) { own.walk(slice_of(row), gains, visit); };
    const Moments moments = WIDE ? stored[first_row + row] : row_moments<true>(features, eps, walk);
    slice_of(row).for_each_vector([&](int i, i64 column) {
      const Vector gain = gains(i);
      Vector::of([&](int v) {
        const R normal = moments.normalise(own.x.at[i][v]), own_grad = own.grad.at[i][v];
        d_weight.at[i].at[v] += own_grad * normal, d_bias.at[i].at[v] += own_grad;
        return moments.gradient(normal, own_grad * gain[v]);
      }).write(d_x + start_of(row) + column);
    });
  }
  if (weight_sums) d_weight.write_block_totals(weight_sums + run * features, slice);
  if (bias_sums) d_bias.write_block_totals(bias_sums + run * features, slice);
}
