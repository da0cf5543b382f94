// Grouped GEMM. A block takes a tile of one group's result in one head. It walks k through a ring
// of STAGES stages in shared memory, and loads AHEAD stages ahead of the one that it multiplies.
// STAGES is AHEAD + 1, or fewer if a short dense k needs no more.
//
// A_ACCESS, B_ACCESS and OUT_ACCESS are the Access of each array. The result's tile passes through
// shared memory in rows of RESULT_PITCH elements.
//
// Macros: T, MIN_BLOCKS, AHEAD, A_ACCESS, A_ROWS, B_ACCESS, B_ROWS, OUT_ACCESS, RESULT_PITCH,
// SHARED_BYTES, STAGES, TENSOR_CORES, TILE_K, TILE_M, TILE_N, WARPS_M, WARPS_N.
#include "common/packed.cuh"
#include "matmul/task.cuh"
#include "matmul/exact.cuh"
#include "matmul/mma.cuh"

typedef Panel<TILE_M, A_ROWS, A_ACCESS> Left;
typedef Panel<TILE_N, !B_ROWS, B_ACCESS> Right;
typedef Choose<TENSOR_CORES, TensorCoreSums<Left, Right>, ExactSums<Left, Right>> Sums;

constexpr int STAGE_BYTES = Left::BYTES + Right::BYTES;
static_assert(STAGES * STAGE_BYTES <= SHARED_BYTES, "as the launcher has it");
static_assert(TILE_M * RESULT_PITCH * sizeof(T) <= SHARED_BYTES, "as the launcher has it");

INLINE void multiply(Left left, Right right, i64 depth, bool warp_has_work, Sums &sums) {
  auto stage = [](int i) { return dynamic_shared<u8>() + i * STAGE_BYTES; };
  int filling = 0;
  // The first AHEAD rounds only load, and the last AHEAD only multiply.
  NO_UNROLL for (i64 unloaded = depth; unloaded > -AHEAD * TILE_K; unloaded -= TILE_K) {
    const bool multiplies = depth - unloaded >= AHEAD * TILE_K, loads = unloaded > 0;
    const int oldest = filling == AHEAD ? 0 : filling + 1;
    if (multiplies) {
      // One barrier serves twice: the oldest stage is full, and every warp is done with the last.
      await_groups_except<AHEAD - 1>();
      __syncthreads();
    }
    Left::Held left_held;
    Right::Held right_held;
    if (loads) {
      const int count = min(unloaded, i64(TILE_K));
      left.start_loading(stage(filling), count, left_held);
      right.start_loading(stage(filling) + Left::BYTES, count, right_held);
    }
    commit_copies();
    if (multiplies && warp_has_work) sums.add_product(stage(oldest), stage(oldest) + Left::BYTES);
    if (loads) {
      Left::finish_loading(stage(filling), left_held);
      Right::finish_loading(stage(filling) + Left::BYTES, right_held);
    }
    filling = oldest;
  }
}

// Results pass through shared memory, so that a warp's stores are coalesced.
INLINE void write(const Task &task, Sums &sums, bool warp_has_work, T *out, i64 step) {
  T *tile = dynamic_shared<T>();
  __syncthreads();
  if (warp_has_work) {
    sums.for_each_run([&](int row, int column, Pack<Sum, Sums::RUN> run) {
      const auto rounded = Packed<Sums::RUN>::of([&](int e) { return run.at[e]; });
      store_shared(tile + row * RESULT_PITCH + column, bit_cast<Pack<T, Sums::RUN>>(rounded));
    });
  }
  __syncthreads();
  typedef ThreadMap<TILE_M, TILE_N, OUT_ACCESS> Map;
  const T *own = tile + Map::line() * RESULT_PITCH + Map::place();
  const i64 stride = task.out.line_stride;
  out += task.out.offset + Map::own_offset(stride, step);
  auto put = [&](int turn, T *to, bool is_inside) {
    const T *from = own + Map::lines_on(turn) * RESULT_PITCH + Map::places_on(turn);
    if (is_inside) store(to, load<Map::UNIT>(from));
  };
  Map::for_each_access(out, stride, step, task.rows, task.columns, put);
}

INLINE void write_partial(const Task &task, Sums &sums, Sum *partials) {
  const int rows = task.rows, columns = task.columns;
  const Corner corner = task.out;
  sums.for_each_run([&](int row, int column, Pack<Sum, Sums::RUN> run) {
    Sum *to = partials + corner.offset + row * corner.line_stride + column;
    if constexpr (OUT_ACCESS == CHUNKS) {  // Then rows are made of whole runs.
      if (row < rows && column < columns) store(to, run);
    } else {
      UNROLL for (int e = 0; e < Sums::RUN; e++) {
        if (row < rows && column + e < columns) to[e] = run.at[e];
      }
    }
  });
}

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
grouped_gemm(T *out, Sum *partials, const T *a, const T *b,
             const i64 *out_starts, const i64 *a_starts, const i64 *b_starts,
             i64 out_start_stride, i64 out_head_stride, i64 out_line_stride, i64 out_step,
             i64 a_start_stride, i64 a_head_stride, i64 a_line_stride, i64 a_step,
             i64 b_start_stride, i64 b_head_stride, i64 b_line_stride, i64 b_step,
             const i64 *m_offsets, i64 m, const i64 *k_offsets, i64 k, const i64 *n_offsets, i64 n,
             i64 groups, i64 heads, i64 split_bits, i64 mostly_empty) {
  __shared__ Task task;
  if (threadIdx.x < WARP) {
    const Batch batch{{a_starts, a_start_stride, a_head_stride, a_line_stride, a_step},
                      {b_starts, b_start_stride, b_head_stride, b_line_stride, b_step},
                      {out_starts, out_start_stride, out_head_stride, out_line_stride, out_step},
                      {m_offsets, m}, {k_offsets, k}, {n_offsets, n},
                      groups, u32(heads), int(split_bits), mostly_empty != 0};
    const Task found = batch.task(blockIdx.x);
    if (threadIdx.x == 0) task = found;
  }
  __syncthreads();
  if (task.rows == 0) return;

  // Passing through a shuffle tells the compiler that this is uniform across the warp.
  const u32 warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0);
  Sums sums{warp / WARPS_N % WARPS_M * (TILE_M / WARPS_M), warp % WARPS_N * (TILE_N / WARPS_N)};
  const bool warp_has_work = sums.first_row < task.rows && sums.first_column < task.columns;
  multiply({a, task.a, a_step, task.rows}, {b, task.b, b_step, task.columns}, task.depth,
           warp_has_work, sums);
  if (IS_DENSE && task.is_partial) {
    write_partial(task, sums, partials);
  } else {
    write(task, sums, warp_has_work, out, out_step);
  }
}
