// The online softmax of a query whose scores are spread over several lanes.
#include "attention/scoring.cuh"

// The sum over the LANES threads that share a row, for each of them.
template <int LANES> INLINE R sum_over_lanes(R part) {
  UNROLL for (int distance = 1; distance < LANES; distance *= 2) {
    part += shuffle_xor(part, distance);
  }
  return part;
}

// Every lane of the query has the same `row_max` of the scores so far, and its own part of
// `row_sum`, the sum of weight_of(score - row_max).
struct OnlineSoftmax {
  R row_max = -infinity<R>(), row_sum = 0;

  // Before the first visible key, all scores are -inf. Subtracting 0 gives them weights of 0.
  INLINE R safe_max() const { return row_max == -infinity<R>() ? 0 : row_max; }

  // Takes in this lane's largest new score. Returns the factor that rescales earlier weights.
  template <int LANES> INLINE R update_max(R largest) {
    UNROLL for (int distance = 1; distance < LANES; distance *= 2) {
      largest = fmax(largest, shuffle_xor(largest, distance));
    }
    const R before = row_max;
    row_max = fmax(row_max, largest);
    const R rescale = weight_of(before - safe_max());
    row_sum *= rescale;
    return rescale;
  }

  // Returns the weight of a score that `update_max` has covered, and adds it to the sum.
  INLINE R add(R score) {
    const R weight = weight_of(score - safe_max());
    row_sum += weight;
    return weight;
  }

  // Once `row_sum` is complete. A query that saw no key gives 0, whatever the values held.
  INLINE bool saw_a_key() const { return row_sum != 0; }
};
