// The online softmax, of a query that several lanes share.
//
// Defines: those of scoring.cuh.
#include "attention/scoring.cuh"

// The sum over the LANES threads that share a row, for each of them.
template <int LANES> INLINE R row_total(R part) {
  UNROLL for (int distance = 1; distance < LANES; distance *= 2) {
    part += shuffle_xor(part, distance);
  }
  return part;
}

// One query's running softmax over the scaled scores so far. Each thread that shares the query
// has the same `top`, and its own part of `sum`, which is of weight_of(score - pivot).
struct RunningSoftmax {
  R top = -infinity<R>(), sum = 0;

  // With no visible key yet, any finite pivot gives weights of 0.
  INLINE R pivot() const { return top == -infinity<R>() ? 0 : top; }

  // Takes in this thread's best new score. Returns the factor by which earlier weights shrink.
  template <int SHARERS> INLINE R raise_top(R best) {
    UNROLL for (int distance = 1; distance < SHARERS; distance *= 2) {
      best = fmax(best, shuffle_xor(best, distance));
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

  // Once `sum` is complete. A query that saw none gives 0, whatever the values beside it held.
  INLINE bool saw_a_key() const { return sum != 0; }
};
