// What one block of attention has to do: which queries of which head, and the keys they see.
//
// Defines: T, HEAD, VALUE_HEAD, WARPS, WARP_QUERIES, TILE_KEYS.
#include "async_copy.cuh"
#include "search.cuh"

constexpr int THREADS = WARPS * WARP, BLOCK_QUERIES = WARPS * WARP_QUERIES;
typedef Real<T> R;

// The compiler loses track of where an address points once that has been stored.
template <class X> INLINE X *in_global(X *address) {
  __builtin_assume(__isGlobal(address));
  return address;
}

// Rows of one head. Strides are in elements.
struct alignas(16) Rows {
  const T *first;
  i64 stride;
  INLINE const T *at(int row) const { return in_global(first) + row * stride; }
};

struct Range {
  int begin, end;
};

// Queries and keys are numbered within their item, which the caller keeps below 2**29 rows.
struct alignas(16) Task {
  Rows q, k, v;
  T *out;  // The item's first row, in this head.
  R *lse;
  int queries, keys;
  int reach_back, reach_ahead;  // Query i sees keys i - reach_back to i + reach_ahead.
  Range block_keys;             // Those that some query of the block sees.
  int heads, first_query;
  R scale;                      // Of scores, for powers of two.

  // The keys that some query in [first, first + count) sees.
  INLINE Range seen_by_any(int first, int count) const {
    if (first >= queries) return {0, 0};
    const int last = min(first + count, queries) - 1;
    return {max(first - reach_back, 0), min(last + reach_ahead + 1, keys)};
  }
  // The keys that one query sees. A row past the last query stands in for that query.
  INLINE Range seen_by(int query) const { return seen_by_any(min(query, queries - 1), 1); }
  // The keys that all of [first, first + count) see.
  INLINE Range seen_by_all(int first, int count) const {
    const int last = min(first + count, queries) - 1;
    return {max(last - reach_back, 0), min(first + reach_ahead + 1, keys)};
  }
  // Never fused with the subtraction that follows, so that the top score weighs exactly 1.
  INLINE float scaled(float score) const { return __fmul_rn(score, scale); }
  INLINE double scaled(double score) const { return __dmul_rn(score, scale); }
  INLINE T *out_row(int query) const { return in_global(out) + i64(query) * heads * VALUE_HEAD; }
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
    if (threadIdx.x % SHARERS == 0 && query < task.queries) {
      in_global(task.lse)[i64(query) * task.heads] = (pivot() + log_base_two(sum)) * R(LN_2);
    }
  }

  // After `finish`. A query that saw none gives 0, whatever the values beside it held.
  INLINE bool saw_a_key() const { return sum != 0; }
};
