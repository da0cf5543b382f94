// The `Scoring` of interface.py: as a kernel receives it, and as a block keeps it for its item.
//
// Defines: those of blocks.cuh, SCORED (there is a `Scoring`).
#include "attention/blocks.cuh"

// Plain scores are kept for powers of two. Others stay as they are, since a bias may be the lowest
// float there is, and must cancel exactly against an lse that it dominates.
constexpr double SCORE_FACTOR = SCORED ? 1 : LOG2_E;
INLINE R weight_of(R score) { return SCORED ? exponential(score) : power_of_two(score); }

// Never fused with the sum that follows. So the top score weighs exactly 1, and every pass rounds
// a score alike when it gains a huge bias.
INLINE float rounded_product(float a, float b) { return __fmul_rn(a, b); }
INLINE double rounded_product(double a, double b) { return __dmul_rn(a, b); }

struct PerPair {  // Absent if `values` is null. Strides are in bytes.
  u8 *values;
  const i64 *starts;
  i64 row_stride, head_stride;
  int by_query, by_key;
};

struct Scoring {
  PerPair mask, bias;
  PerPair extra;  // The kernel's own: the bias's gradient or tangent, or the weights.
  const R *slopes;
  const u64 *held_seed;  // Replaces `seed` unless it is null.
  u64 seed, threshold;
  double softcap, kept_scale;
  i64 heads;
};

// One item's part of a PerPair.
struct PairTable {
  u8 *first;
  i64 head_stride, query_stride, key_stride;

  INLINE static PairTable of(const PerPair &from, i64 item, int keys) {
    if (!from.values) return {};
    const i64 start = from.starts ? __ldg(from.starts + item) : 0, stride = from.row_stride;
    return {from.values + start * stride, from.head_stride,
            from.by_query ? stride * (from.by_key ? keys : 1) : 0, from.by_key ? stride : 0};
  }
  INLINE explicit operator bool() const { return first; }
  template <class X> INLINE X *at(int head, int query, int key) const {
    return reinterpret_cast<X *>(in_global(first) + head * head_stride + query * query_stride +
                                 key * key_stride);
  }
};

struct Scorer {
  PairTable mask, bias, extra;
  const R *slopes;  // By head.
  u64 seed, threshold;
  R cap, inverse_cap, kept_scale;
  int queries, keys, shift;  // Query i sits at key position i + shift.
  u32 item;

  INLINE void begin(const Scoring &from, i64 number, int query_count, int key_count, int top_left) {
    item = number, queries = query_count, keys = key_count, shift = top_left ? 0 : keys - queries;
    mask = PairTable::of(from.mask, number, keys), bias = PairTable::of(from.bias, number, keys);
    extra = PairTable::of(from.extra, number, keys);
    slopes = from.slopes ? from.slopes + number * from.heads : nullptr;
    seed = from.held_seed ? __ldg(from.held_seed) : from.seed;
    threshold = from.threshold, kept_scale = from.kept_scale;
    // Neither the cap nor its inverse may overflow or be flushed to zero.
    constexpr double LARGEST = is_same<R, float> ? 1e30 : 1e300;
    cap = from.softcap == 0 ? 0 : fmin(fmax(from.softcap, 1 / LARGEST), LARGEST);
    inverse_cap = reciprocal(cap);
  }

  // Dropout draws for squares of 2 x 2 pairs, which a block's tiles must not cut.
  INLINE Range widened(Range columns) const {
    return {threshold && !columns.is_empty() ? columns.begin & ~1 : columns.begin, columns.end};
  }
};

// One thread sets it, before the block's first barrier.
__shared__ Scorer scorer;

INLINE R times_kept_scale(R x) { return SCORED ? x * scorer.kept_scale : x; }
