// Flash attention, backward, on wgmma. One launch holds queries and makes d_q (D_Q). The next holds
// keys, computes the scores transposed, and makes d_k and d_v (D_K, D_V).
//
//   d_score = weight * (d_out . v - delta)        delta = d_out . out - d_lse
//   d_q = scale * sum of d_score * k      d_k = scale * sum of d_score * q
//   d_v = sum of weight * d_out
//
// The consumers take turns on the tensor cores. In its turn, one adds the last tile to its sums,
// and starts the new tile's scores and d_weights. It turns those into weights and d_scores during
// the others' turns. The steps run on from one task to the next, as in forward.cu.
//
// Macros: T, HEAD, SOFTCAP, D_V, WARP_ROWS, TILE, LOADER_REGISTERS.
#include "attention/sm90/backward_sums.cuh"
#include "attention/sm90/backward_terms.cuh"

struct Consumer {
  const AttentionParams &params;
  T *d_first, *d_v;  // The first is d_q or d_k.
  float *all_terms;
  ForwardResults forward;
  Pipeline pipeline;
  const int number;
  const Scaling scaling = Scaling::of(params);
  const Turns turns{number};

  const Task *task;
  int steps_left, column;   // The next tile starts at `column`.
  Range columns, unmasked;  // The task's columns, and those that all of this warp's rows see.
  Choose<TRANSPOSED, ColumnTerms, RowTerms> terms;
  Gradient of_first, of_v;

  INLINE static int first_row(const Task &of) {
    return of.first_row + (threadIdx.x / WARPGROUP - 1) * WARPGROUP_ROWS;
  }

  // Returns false if there is none.
  INLINE bool begin_task() {
    task = &await_task(pipeline.tasks);
    steps_left = uniform(task->tiles) * laps_of(params);
    if (steps_left == 0) return false;
    columns = {uniform(task->columns.begin), uniform(task->columns.end)}, column = columns.begin;
    const int warps_first_row = task->first_row + (threadIdx.x / WARP - 4) * WARP_ROWS;
    const Range all = task->geometry.seen_by_all(warps_first_row);
    unmasked = {uniform(all.begin), uniform(all.end)};
    return true;
  }

  INLINE void start_dots(Sums<TILE> &dots, HeldTile held, WalkedTile walked) const {
    // With a single stage the address is constant, and all its descriptors would stay in registers.
    asm volatile("" : "+r"(walked.address));
    dots.pin();
    begin_products();
    UNROLL for (int i = 0; i < HEAD / 16; i++) {
      multiply<T>(dots, held.over_columns(i), walked.over_columns(i), i > 0);
    }
    commit_products();
  }

  INLINE void pin_gradients() {
    if (D_SCORES) of_first.pin();
    if (D_V) of_v.pin();
  }

  // The last tile is one place back in the rings.
  INLINE Pipeline last() const {
    Pipeline back = pipeline;
    back.firsts.uses--, back.seconds.uses--;
    return back;
  }

  INLINE void start_adding_last_tile() {
    if (!D_SCORES) last().seconds.wait_until_full();
    pin_gradients();
    begin_products();
    if (D_V) of_v.start_adding(last().second_tile());
    if (D_SCORES) of_first.start_adding(last().first_tile());
    commit_products();
  }

  template <int LATEST> INLINE void await_last_tile() {
    await_products<LATEST>();
    pin_gradients();
    if (D_SCORES) last().firsts.release();
    if (D_V) last().seconds.release();
  }

  INLINE void write(const Task &done) {
    if (D_SCORES) of_first.write(d_first, params.scale, params, done, first_row(done));
    if (D_V) of_v.write(d_v, 1, params, done, first_row(done));
  }

  // Makes the gradients' factors, from two products that are still running.
  INLINE void differentiate(Sums<TILE> &scores, Sums<TILE> &d_weights) {
    auto weight_of = [&](float score, int m, int n) {
      return power_of_two(fmaf(score, scaling.scale, -terms.shift(pipeline, m, n)));
    };
    await_products<D_SCORES>();
    scores.pin();
    scaling.cap(scores);
    if (!unmasked.covers(column, TILE)) {
      const Range rest{column, columns.end};
      hide_unseen(scores, task->geometry, first_row(*task), rest, -infinity<float>());
    }
    // A cap's slope needs the score, so then the weight cannot take its place yet.
    constexpr bool KEEPS_SCORES = SOFTCAP && D_SCORES;
    if (!KEEPS_SCORES) scores.for_each([&](float &x, int m, int n) { x = weight_of(x, m, n); });
    if (D_SCORES) {
      scores.pin();
      finish_before_waiting(scores.regs[0]);
      await_products();
      d_weights.pin();
    }
    if (steps_left == 1) pipeline.held.release(), pipeline.held.uses += CONSUMERS;
    if (!D_V) pipeline.seconds.release();
    if (D_SCORES) {
      d_weights.for_each([&](float &x, int m, int n) {
        float &own = scores.at(m, n);
        x -= terms.delta(pipeline, m, n);
        // Saturating keeps the slope of a hidden score finite.
        if (KEEPS_SCORES) x *= __saturatef(fmaf(-own, own, 1)), own = weight_of(own, m, n);
        x *= own;
      });
      of_first.factors.set(d_weights);
    }
    if (D_V) of_v.factors.set(scores);
    if (!D_SCORES) __syncwarp(), pipeline.firsts.release();
  }

  // Takes the next tile. In a task's first step, `meanwhile` may use the last task's sums.
  template <bool HAS_LAST_TILE, bool BEGINS_TASK, class Meanwhile>
  INLINE void step(Meanwhile meanwhile) {
    Sums<TILE> scores, d_weights;
    turns.take();
    if (HAS_LAST_TILE) start_adding_last_tile();
    // d_weights take the registers of the last tile's factors, so they must wait for that product.
    // The scores fill that wait, but in a task's first step ptxas has no registers for this.
    if (HAS_LAST_TILE && BEGINS_TASK) await_last_tile<0>();
    if (BEGINS_TASK) pipeline.held.wait_until_full();
    pipeline.firsts.wait_until_full();
    start_dots(scores, pipeline.held_tile(0), pipeline.first_tile());
    if (!BEGINS_TASK) await_last_tile<1>();
    if (D_SCORES) {
      pipeline.seconds.wait_until_full();
      start_dots(d_weights, pipeline.held_tile(1), pipeline.second_tile());
    }
    turns.pass();
    meanwhile();
    differentiate(scores, d_weights);
    pipeline.firsts.advance(), pipeline.seconds.advance();
    steps_left--, column += TILE;
    if (TRANSPOSED && column >= columns.end) column = columns.begin;
  }

  INLINE void run() {
    auto begin_terms = [&] {
      terms.begin(params, *task, first_row(*task), pipeline.held_tile(1), forward, all_terms);
    };
    if (!begin_task()) return;
    pipeline.held.uses = number;
    turns.open();
    step<false, true>(begin_terms);
    for (;;) {
      of_first.clear(), of_v.clear();
      while (steps_left > 0) step<true, false>([] {});
      const Task &done = *task;
      const TaskRing place_of_done = pipeline.tasks;
      pipeline.tasks.advance();
      if (!begin_task()) {
        start_adding_last_tile(), await_last_tile<0>();
        return write(done);
      }
      step<true, true>([&] { write(done), place_of_done.release(), begin_terms(); });
    }
  }
};

extern "C" __global__ void __launch_bounds__(WARPGROUP + THREADS, 1)
attention_backward_sm90(T *d_first, T *d_v, float *terms, const T *out, const float *lse,
                        const float *d_lse, Schedule *schedule,
                        const __grid_constant__ AttentionParams params,
                        const __grid_constant__ TensorMap held_first,
                        const __grid_constant__ TensorMap held_second,
                        const __grid_constant__ TensorMap walked_first,
                        const __grid_constant__ TensorMap walked_second) {
  const Pipeline pipeline;
  if (threadIdx.x == 0) pipeline.init();
  __syncthreads();
  const int warp = uniform(threadIdx.x / WARP);
  if (warp < 4) {
    lower_registers_to<LOADER_REGISTERS>();
    Loader loader{pipeline, params};
    if (warp == 0) loader.load_firsts(walked_first, terms, schedule);
    else if (warp == 1) loader.load_seconds(walked_second);
    else if (warp == 2) loader.load_held({held_first, held_second}, out);
  } else {
    raise_registers_to<consumer_registers(CONSUMERS, LOADER_REGISTERS)>();
    Consumer{params, d_first, d_v, terms, {out, lse, d_lse}, pipeline, warp / 4 - 1}.run();
  }
}
