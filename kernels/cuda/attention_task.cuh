// What one block of attention has to do: which queries of which head, and the keys they see.
//
// Defines: those of attention_geometry.cuh, VALUE_HEAD.
#include "attention_geometry.cuh"

struct alignas(16) Task {
  Rows q, k, v;
  T *out;  // The item's first row, in this head.
  R *lse;
  Geometry geometry;
  Range block_keys;  // Those that some query of the block sees.
  int heads, first_query;
  R scale;  // Of scores, for powers of two.

  // Never fused with the subtraction that follows, so that the top score weighs exactly 1.
  INLINE float scaled(float score) const { return __fmul_rn(score, scale); }
  INLINE double scaled(double score) const { return __dmul_rn(score, scale); }
  INLINE i64 place(int query) const { return geometry.row_order().place(query); }
  INLINE T *out_row(int query) const { return in_global(out) + place(query) * heads * VALUE_HEAD; }
};

// One query's running softmax over the scaled scores so far. Each thread that shares the query
// has the same `top`, and its own part of `sum`, which is of 2 ** (score - pivot).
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
    const R shrink = power_of_two(before - pivot());
    sum *= shrink;
    return shrink;
  }

  INLINE R weigh(R score) {
    const R weight = power_of_two(score - pivot());
    sum += weight;
    return weight;
  }

  // Completes `sum`, and writes the query's lse.
  template <int SHARERS> INLINE void finish(const Task &task, int query) {
    UNROLL for (int distance = 1; distance < SHARERS; distance *= 2) sum += exchange(sum, distance);
    if (threadIdx.x % SHARERS == 0 && query < task.geometry.rows) {
      in_global(task.lse)[task.place(query) * task.heads] = (pivot() + log_base_two(sum)) * R(LN_2);
    }
  }

  // After `finish`. A query that saw none gives 0, whatever the values beside it held.
  INLINE bool saw_a_key() const { return sum != 0; }
};
