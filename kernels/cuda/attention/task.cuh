// What one block of the forward pass has to do: which queries of which head, and the keys they see.
//
// Macros: T, VALUE_HEAD, SCORED, PAGED, SPLIT_KV.
#include "attention/repair.cuh"

// A split leaves its outputs undivided and unrounded, and its row_max and row_sum for an lse.
typedef Choose<SPLIT_KV, R, T> Output;
constexpr int LSE_NUMBERS = SPLIT_KV ? 2 : 1;
typedef Choose<PAGED, PagedRows, Rows> KeySource;

struct alignas(16) Task {
  Rows q;
  KeySource k, v;
  Output *out;  // The item's first row, in this block's slot.
  R *lse;
  Geometry geometry;
  Range block_keys;  // Those that some query of the block sees.
  int slots;         // The results that each query has: heads times splits.
  int first_query;
  R scale;   // Of scores, with SCORE_FACTOR.
  int head;  // Only if SCORED.

  INLINE i64 place(int query) const { return geometry.row_order().place(query); }
  INLINE Output *out_row(int query) const {
    return in_global(out) + place(query) * slots * VALUE_HEAD;
  }

  // Completes `row_sum`, and writes the query's lse.
  INLINE void finish(OnlineSoftmax &softmax, int query) const {
    softmax.row_sum = sum_over_lanes<ROW_LANES>(softmax.row_sum);
    if (threadIdx.x % ROW_LANES == 0 && query < geometry.rows) write_lse(softmax, query);
  }
  INLINE void write_lse(const OnlineSoftmax &softmax, int query) const {
    const R largest = softmax.safe_max(), bits = log_base_two(softmax.row_sum);
    R *to = in_global(lse) + place(query) * slots * LSE_NUMBERS;
    if (SPLIT_KV) store(to, Pack<R, 2>{softmax.row_max, softmax.row_sum});
    else *to = SCORED ? largest + bits * R(LN_2) : (largest + bits) * R(LN_2);
  }

  // Writes the results of the warp whose queries start at `first`, each lane its own numbers.
  template <class Outputs>
  INLINE void write(Outputs &outputs, OnlineSoftmax (&softmax)[THREAD_ROWS], int first) const {
    UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
      const int query = first + thread_row(m);
      finish(softmax[m], query);
      if (query >= geometry.rows) continue;
      const R factor = times_kept_scale(SPLIT_KV ? 1 : reciprocal(softmax[m].row_sum));
      outputs.write_row(m, out_row(query),
                        [&](R sum, int) { return softmax[m].saw_a_key() ? sum * factor : R(0); });
    }
  }

  // Writes that warp's outputs again, by repair.cuh. An lse needs no repair, but a split's row_max
  // and row_sum must match its new outputs.
  INLINE void repair(int first) const {
    const Range seen = geometry.seen_by_any(first);
    const Range keys{max(seen.begin, block_keys.begin), min(seen.end, block_keys.end)};
    repair_rows(geometry, first, [&](int query) {
      QuerySums<VALUE_HEAD> sums;
      auto add = [&](Pair pair, R weight, int key) { sums.row.add(weight * pair.kept, v, key); };
      if (!sums.walk(geometry, SCORED ? head : 0, query, keys, q, k, scale, true, add)) return;
      if (SPLIT_KV && lane_number() == 0) write_lse(sums.softmax, query);
      const R factor = SPLIT_KV ? 1 : reciprocal(sums.softmax.row_sum);
      sums.row.write(out_row(query), [&](R sum, int) { return sum * factor; });
    });
  }
};
