// Flash attention, forward, on wgmma. Each multiprocessor runs one block, which takes task after
// task. One warpgroup loads, and each of the others, a *consumer*, computes 64 queries.
//
// A consumer's step starts two products: the scores of a new tile of keys, and the last tile's
// weights times its values. It takes the softmax of the first while the second runs. The steps run
// on from one task to the next, so the tensor cores do not wait at either end of a task.
//
// Macros: T, HEAD, GATHER, WARP_ROWS, TILE, STAGES, LOADER_REGISTERS.
#include "attention/sm90/forward_loader.cuh"
#include "attention/sm90/softmax.cuh"

struct Consumer {
  const AttentionParams &params;
  T *out;
  float *lse;
  Pipeline pipeline;
  const int number;
  const Scaling scaling = Scaling::of(params);
  const Turns turns{number};

  const Task *task;
  int tile, tiles;  // The next tile of keys, and the task's count.
  Range keys, unmasked;  // The task's keys, and those that all of this warp's queries see.

  RoundedSums<T, TILE> weights;
  Sums<HEAD> outputs = {};  // Left undefined, they make NVRTC before 12.9 serialise every wgmma.

  INLINE Consumer(const AttentionParams &params, T *out, float *lse, Pipeline pipeline, int number)
      : params(params), out(out), lse(lse), pipeline(pipeline), number(number) {}

  INLINE int first_row(const Task &of) const { return of.first_row + number * WARPGROUP_ROWS; }

  // Returns false if there is none.
  INLINE bool begin_task() {
    task = &await_task(pipeline.tasks);
    tile = 0, tiles = uniform(task->tiles);
    if (tiles == 0) return false;
    keys = task->columns;
    unmasked = task->geometry.seen_by_all(task->first_row + (threadIdx.x / WARP - 4) * WARP_ROWS);
    unmasked.begin = max(unmasked.begin, keys.begin);
    pipeline.queries.wait_until_full();
    return true;
  }

  INLINE void await_tile(const Ring<STAGES> &ring) const {
    ring.wait_until_full();
    if (GATHER) fence_async_proxy();
  }

  INLINE void start_scores(Sums<TILE> &scores) const {
    const QueryTile q = pipeline.query_tile();
    const KeyTile k = pipeline.key_tile();
    scores.pin();
    begin_products();
    UNROLL for (int i = 0; i < HEAD / 16; i++) {
      multiply<T>(scores, q.over_columns(i, number * WARPGROUP_ROWS), k.over_columns(i), i > 0);
    }
    commit_products();
  }

  // `add` is false for a task's first tile of values.
  INLINE void start_outputs(bool add) {
    await_tile(pipeline.values);
    const KeyTile v = pipeline.value_tile();
    outputs.pin(), weights.pin();
    begin_products();
    UNROLL for (int i = 0; i < TILE / 16; i++) {
      multiply(outputs, weights, i, v.over_rows(i), add || i > 0);
    }
    commit_products();
  }

  INLINE void await_outputs() {
    await_products();
    outputs.pin(), weights.pin();
    pipeline.values.release(), pipeline.values.advance();
  }

  // Once the scores' product has ended.
  template <bool FIRST> INLINE void make_weights(Sums<TILE> &scores, TileSoftmax &softmax) {
    scores.pin();
    pipeline.keys.release(), pipeline.keys.advance();
    if (tile == tiles - 1) pipeline.queries.release(), pipeline.queries.advance();
    scaling.cap(scores);
    const Range held = key_tile_of(keys, tile++);
    if (__any_sync(ALL_LANES, !unmasked.covers(held.end - TILE, TILE))) {
      hide_unseen(scores, task->geometry, first_row(*task), held, -infinity<float>());
    }
    softmax.absorb<FIRST>(scores, scaling.scale);
    scores.pin();
  }

  template <bool FIRST> INLINE void step(TileSoftmax &softmax, bool add) {
    Sums<TILE> scores;
    await_tile(pipeline.keys);
    turns.take();
    start_scores(scores), start_outputs(add);
    turns.pass();
    await_products<1>();
    make_weights<FIRST>(scores, softmax);
    finish_before_waiting(softmax.row_sum[0] + softmax.row_sum[1]);
    await_outputs();
    weights.set(scores);
    if (!FIRST && softmax.has_moved) {
      outputs.for_each([&](float &x, int m, int) { x *= softmax.rescale[m]; });
    }
  }

  INLINE void write(const Task &done, const TileSoftmax &softmax) {
    // A hidden NaN or inf among the values spoils its feature in every row, so one row tells.
    float probe = 0;
    UNROLL for (int n = 0; n < outputs.COLUMNS; n++) probe = fmaf(outputs.at(0, n), 0, probe);
    UNROLL for (int m = 0; m < 2; m++) {
      const float sum = sum_over_lanes<4>(softmax.row_sum[m]);
      const float shift = softmax.shift(m, scaling.scale);
      const int query = first_row(done) + outputs.row(m);
      const bool exists = query < done.geometry.rows;
      const i64 place = (done.q_start + query) * params.heads + done.head;
      outputs.put_row<T>(m, sum == 0 ? 0 : reciprocal(sum), [&](int column, Pack<T, 8> chunk) {
        if (exists) store(out + place * HEAD + column, chunk);
      });
      if (exists && threadIdx.x % 4 == 0) lse[place] = (shift + log_base_two(sum)) * float(LN_2);
      // A weight that overflowed, in a tile of huge scores, spoils every feature of its own row.
      const float zero_if_finite = fmaf(outputs.at(m, 0), 0, fmaf(sum, 0, probe));
      const bool is_sound = fabsf(shift) + zero_if_finite < LARGEST_MODEST_SCORE;
      if (exists && !is_sound) flag_for_redo(params, done);
    }
    __syncwarp();
  }

  INLINE void run() {
    if (!begin_task()) return;
    turns.open();
    TileSoftmax softmax;
    Sums<TILE> scores;
    await_tile(pipeline.keys);
    start_scores(scores);
    await_products();
    make_weights<true>(scores, softmax);
    weights.set(scores);
    for (;;) {
      while (tile < tiles) step<false>(softmax, tile > 1);
      const Task &done = *task;
      const TaskRing place_of_done = pipeline.tasks;
      const bool add = tiles > 1;
      pipeline.tasks.advance();
      if (!begin_task()) {
        start_outputs(add), await_outputs();
        return write(done, softmax);
      }
      TileSoftmax next;
      step<true>(next, add);
      write(done, softmax);
      place_of_done.release();
      softmax = next;
    }
  }
};

extern "C" __global__ void __launch_bounds__(WARPGROUP + THREADS, 1)
attention_sm90(T *out, float *lse, Schedule *schedule,
               const __grid_constant__ AttentionParams params,
               const __grid_constant__ TensorMap q, const __grid_constant__ TensorMap k,
               const __grid_constant__ TensorMap v) {
  const Pipeline pipeline;
  if (threadIdx.x == 0) pipeline.init();
  __syncthreads();
  const int warp = uniform(threadIdx.x / WARP);
  if (warp < 4) {
    lower_registers_to<LOADER_REGISTERS>();
    if (GATHER || warp == 0) run_loader(pipeline, schedule, params, {q, k, v});
  } else {
    raise_registers_to<consumer_registers(CONSUMERS, LOADER_REGISTERS)>();
    Consumer(params, out, lse, pipeline, warp / 4 - 1).run();
  }
}
