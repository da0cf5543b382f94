// Grouped products of halves on wgmma. Each multiprocessor runs one block, which takes task after
// task. One warp finds the tasks and loads their operands into a ring of STAGES stages. Each of the
// other warpgroups, a *consumer*, computes 64 rows of the tile.
//
// Macros: T, K_RAGGED, STAGES, TILE_M, TILE_N.
#include "matmul/sm90/operands.cuh"
#include "matmul/sm90/results.cuh"

constexpr int CONSUMERS = TILE_M / WARPGROUP_ROWS, LOADER_REGISTERS = 40, TASKS_AHEAD = 4;

__shared__ Target targets[TASKS_AHEAD];
__shared__ u64 barriers[2 * (STAGES + TASKS_AHEAD)];

struct Pipeline {
  Ring<STAGES> stages{shared_address(barriers)};
  Ring<TASKS_AHEAD> tasks{shared_address(barriers) + Ring<STAGES>::BYTES};

  INLINE void init() const { stages.init(1, 4 * CONSUMERS), tasks.init(1, 4 * CONSUMERS); }
};

// An empty sum takes one step too, over zeros.
INLINE int steps_of(const Target &target) { return max(target.depth - 1, 0) / TILE_K + 1; }

// A block's first task has the block's number. It claims each later one once it has started the
// last load of the one before. Which block takes a task changes no result.
INLINE void run_loader(Pipeline pipeline, const Batch &batch, u32 *claimed, const TensorMap &a,
                       const TensorMap &b) {
  auto &[stages, tasks] = pipeline;
  if (is_elected()) prefetch_map(a), prefetch_map(b);
  TaskFinder finder(batch);
  for (u32 number = blockIdx.x;;) {
    const Task task = finder.find(number);
    const Target &target = task.target;
    tasks.wait_until_free();
    if (is_elected()) targets[tasks.stage()] = target, tasks.full().arrive();
    tasks.advance();
    if (target.rows == 0) return;

    NO_UNROLL for (int step = 0; step < steps_of(target); step++, stages.advance()) {
      stages.wait_until_free();
      if (is_elected()) {
        const Stage stage(stages);
        const Barrier full = stages.full();
        const int k = task.first + step * TILE_K, depth = min(target.depth - step * TILE_K, TILE_K);
        full.arrive_expecting(Stage::BYTES);
        stage.a.start_load(a, task.a_start, task.head, task.row, target.rows, k, depth, full);
        stage.b.start_load(b, task.b_start, task.head, task.column, target.columns, k, depth, full);
      }
      __syncwarp();
    }
    if (threadIdx.x == 0) number = gridDim.x + atomicAdd(claimed, 1);
    number = uniform(number);
  }
}

// Multiplies a task's stages as they come, and meanwhile writes the results of the task before.
INLINE void multiply_stages(Sums<TILE_N> &sums, Ring<STAGES> &stages, int steps, int first_row,
                            const Results &earlier) {
  const auto start_step = [&](bool add) {
    stages.wait_until_full();
    const Stage stage(stages);
    begin_products();
    UNROLL for (int i = 0; i < TILE_K / 16; i++) {
      multiply<T>(sums, stage.a.slice(i, first_row), stage.b.slice(i), add || i > 0);
    }
    commit_products();
  };
  int step = 1;
  const auto go_on_until = [&](int end) {
    NO_UNROLL for (; step < end; step++) {
      const Ring<STAGES> last = stages;
      stages.advance();
      start_step(true);
      await_products<1>();
      last.release();
    }
  };

  sums.pin();
  start_step(false);
  constexpr int PANELS = TILE_N / PANEL;
  UNROLL for (int panel = 0; panel < PANELS; panel++) {
    earlier.write_panel(panel);
    go_on_until(min((panel + 1) * steps / PANELS + 1, steps));
  }
  await_products();
  sums.pin();
  stages.release(), stages.advance();
}

INLINE void run_consumer(Pipeline pipeline, const Batch &batch, T *out, float *partials, int warp) {
  auto &[stages, tasks] = pipeline;
  const int first_row = warp / 4 * WARPGROUP_ROWS;
  const Results::Buffer buffers{aligned_dynamic_shared() + STAGES * Stage::BYTES};
  Results results{buffers[warp], batch.out.line_stride};
  Sums<TILE_N> sums;
  for (;; tasks.advance()) {
    tasks.wait_until_full();
    const Target &target = targets[tasks.stage()];
    const int rows = uniform(target.rows), steps = uniform(steps_of(target));
    if (first_row < rows) {
      multiply_stages(sums, stages, steps, first_row, results);
      if (K_RAGGED && target.is_partial) write_partial(sums, partials, batch.n, target, first_row);
      results.hold(sums, out, target, warp * WARP_ROWS);
    } else {
      results.write_all();
      if (rows == 0) return;
      // The tile is too short to have rows for this consumer.
      NO_UNROLL for (int step = 0; step < steps; step++, stages.advance()) {
        stages.wait_until_full();
        __syncwarp();
        stages.release();
      }
    }
    __syncwarp();
    tasks.release();
  }
}

extern "C" __global__ void __launch_bounds__((1 + CONSUMERS) * WARPGROUP, 1)
grouped_gemm_sm90(T *out, float *partials, u32 *claimed, const __grid_constant__ TensorMap a,
                  const __grid_constant__ TensorMap b, const i64 *out_starts, const i64 *a_starts,
                  const i64 *b_starts, const i64 *offsets, i64 out_start_stride,
                  i64 out_head_stride, i64 out_line_stride, i64 groups, i64 heads, i64 m, i64 k,
                  i64 n, i64 split_bits) {
  const Batch batch{a_starts, b_starts, offsets,
                    {out_starts, out_start_stride, out_head_stride, out_line_stride, 1},
                    int(groups), int(heads), int(m), int(k), int(n), int(split_bits)};
  const Pipeline pipeline;
  if (threadIdx.x == 0) pipeline.init();
  __syncthreads();
  const int warp = uniform(threadIdx.x / WARP);
  if (warp < 4) {
    lower_registers_to<LOADER_REGISTERS>();
    if (warp == 0) run_loader(pipeline, batch, claimed, a, b);
  } else {
    raise_registers_to<consumer_registers(CONSUMERS, LOADER_REGISTERS)>();
    run_consumer(pipeline, batch, out, partials, warp - 4);
  }
}
