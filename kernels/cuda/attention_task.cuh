// What one block of attention has to do: which queries of which head, and the keys they see.
//
// Defines: those of attention_tiles.cuh, VALUE_HEAD, SPLIT (a block has a piece of the keys).
#include "attention_tiles.cuh"

// A piece leaves its sums undivided and unrounded, and in place of an lse its `top` and `sum`.
typedef Choose<SPLIT, R, T> Output;
constexpr int LSE_NUMBERS = SPLIT ? 2 : 1;

struct alignas(16) Task {
  Rows q, k, v;
  Output *out;  // The item's first row, in this head.
  R *lse;
  Geometry geometry;
  Range block_keys;  // Those that some query of the block sees.
  int heads, first_query;
  R scale;   // Of scores, with SCORE_FACTOR.
  int head;  // Only if SCORED.

  // Never fused with the subtraction that follows, so that the top score weighs exactly 1.
  INLINE float scaled(float score) const { return __fmul_rn(score, scale); }
  INLINE double scaled(double score) const { return __dmul_rn(score, scale); }
  INLINE i64 place(int query) const { return geometry.row_order().place(query); }
  INLINE Output *out_row(int query) const {
    return in_global(out) + place(query) * heads * VALUE_HEAD;
  }
};

// One query's running softmax over the scaled scores so far. Each thread that shares the query
// has the same `top`, and its own part of `sum`, which is of weight_of(score - pivot).
struct RunningSoftmax {
  R top = -infinity<R>(), sum = 0;

  // With no visible key yet, any finite pivot gives weights of 0.
  INLINE R pivot() const { return top == -infinity<R>() ? 0 : top; }

  // Takes in this thread's best new score. Returns the factor by which earlier weights shrink.
  template <int SHARERS> INLINE R raise_top(R best) {
    UNROLL for (int distance = 1; distance < SHARERS; distance *= 2) {
      best = fmax(best, exchange(best, distance));
    }
    const R before = top;
    top = fmax(top, best);
    const R shrink = weight_of(before - pivot());
    sum *= shrink;
    return shrink;
  }

  INLINE R weigh(R score) {
    const R weight = weight_of(score - pivot());
    sum += weight;
    return weight;
  }

  // Completes `sum`, and writes the query's lse.
  template <int SHARERS> INLINE void finish(const Task &task, int query) {
    UNROLL for (int distance = 1; distance < SHARERS; distance *= 2) sum += exchange(sum, distance);
    if (threadIdx.x % SHARERS == 0 && query < task.geometry.rows) {
      const R lse = SCORED ? pivot() + log_base_two(sum) * R(LN_2)
                           : (pivot() + log_base_two(sum)) * R(LN_2);
      R *to = in_global(task.lse) + task.place(query) * task.heads * LSE_NUMBERS;
      if (SPLIT) store(to, Pack<R, 2>{top, sum});
      else *to = lse;
    }
  }

  // After `finish`. A query that saw none gives 0, whatever the values beside it held.
  INLINE bool saw_a_key() const { return sum != 0; }
};
