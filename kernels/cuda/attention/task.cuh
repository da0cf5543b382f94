// What one block of attention has to do: which queries of which head, and the keys they see.
//
// Defines: those of repair.cuh, SPLIT (a block has a piece of the keys).
#include "attention/repair.cuh"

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

  INLINE R scaled(R score) const { return rounded_product(score, scale); }
  INLINE i64 place(int query) const { return geometry.row_order().place(query); }
  INLINE Output *out_row(int query) const {
    return in_global(out) + place(query) * heads * VALUE_HEAD;
  }

  // Completes the softmax's sum, and writes the query's lse.
  template <int SHARERS> INLINE void finish(RunningSoftmax &softmax, int query) const {
    softmax.sum = row_total<SHARERS>(softmax.sum);
    if (threadIdx.x % SHARERS == 0 && query < geometry.rows) write_lse(softmax, query);
  }
  INLINE void write_lse(const RunningSoftmax &softmax, int query) const {
    const R pivot = softmax.pivot(), bits = log_base_two(softmax.sum);
    R *to = in_global(lse) + place(query) * heads * LSE_NUMBERS;
    if (SPLIT) store(to, Pack<R, 2>{softmax.top, softmax.sum});
    else *to = SCORED ? pivot + bits * R(LN_2) : (pivot + bits) * R(LN_2);
  }

  // Writes again the results of the warp whose queries start at `first`. An lse needs no repair.
  INLINE void repair(int first) const {
    const Range seen = geometry.seen_by_any(first);
    const Range keys{max(seen.begin, block_keys.begin), min(seen.end, block_keys.end)};
    repair_rows(geometry, first, [&](int query) {
      QuerySums<VALUE_HEAD> sums;
      auto add = [&](Pair pair, R weight, int key) { sums.row.add(weight * pair.kept, v, key); };
      if (!sums.walk(geometry, SCORED ? head : 0, query, keys, q, k, scale, true, add)) return;
      if (SPLIT && lane_number() == 0) write_lse(sums.softmax, query);
      const R share = SPLIT ? 1 : reciprocal(sums.softmax.sum);
      sums.row.write(out_row(query), [&](R sum, int) { return sum * share; });
    });
  }
};
