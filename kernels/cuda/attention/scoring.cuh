// The scoring options, each a small functor that a block sets up for its item.
//
// A functor converts to true if its option is on. It is the same for the whole block, so a kernel
// tests it once and then applies it to all of a thread's scores. See `Scorer::apply`.
//
// Macros: SCORED.
#include "attention/blocks.cuh"
#include "common/philox.cuh"

// Plain scores are multiplied by log2(e), so that a weight is one exp2. Scored ones are not: a bias
// may be the lowest float there is, which would overflow, and it must cancel exactly against an lse
// that it dominates.
constexpr double SCORE_FACTOR = SCORED ? 1 : LOG2_E;
INLINE R weight_of(R score) { return SCORED ? exponential(score) : power_of_two(score); }

// Never fused with the sum that follows. So a row's largest score weighs exactly 1, and every pass
// rounds a score alike when it gains a huge bias.
INLINE float rounded_product(float a, float b) { return __fmul_rn(a, b); }
INLINE double rounded_product(double a, double b) { return __dmul_rn(a, b); }

// One item's part of a PerPair.
struct PairTable {
  u8 *first;
  i64 head_stride, query_stride, key_stride;
  int queries, keys;

  INLINE static PairTable of(const PerPair &from, i64 item, int queries, int keys) {
    if (!from.values) return {};
    const i64 start = from.starts ? __ldg(from.starts + item) : 0, stride = from.row_stride;
    return {from.values + start * stride, from.head_stride,
            from.by_query ? stride * (from.by_key ? keys : 1) : 0, from.by_key ? stride : 0,
            queries, keys};
  }
  INLINE explicit operator bool() const { return first; }
  template <class X> INLINE X *at(int head, int query, int key) const {
    return reinterpret_cast<X *>(in_global(first) + head * head_stride + query * query_stride +
                                 key * key_stride);
  }
  // Past the item's edge, this reads the entry at the edge.
  template <class X> INLINE X read(int head, int query, int key) const {
    return __ldg(at<X>(head, min(query, queries - 1), min(key, keys - 1)));
  }
};

// What the functors work on. `d_softcap` is the derivative of the cap, for the backward pass.
struct Logit {
  R &score, &d_softcap;
  int head, query, key;
};

struct Softcap {
  R cap, inverse;

  INLINE static Softcap of(double softcap) {
    // Neither the cap nor its inverse may overflow or be flushed to zero.
    constexpr double LARGEST = is_same<R, float> ? 1e30 : 1e300;
    const R cap = softcap == 0 ? 0 : fmin(fmax(softcap, 1 / LARGEST), LARGEST);
    return {cap, reciprocal(cap)};
  }
  INLINE explicit operator bool() const { return cap != 0; }
  INLINE void operator()(Logit x) const {
    const R bent = tanh(x.score * inverse);
    x.score = rounded_product(cap, bent), x.d_softcap = fma(-bent, bent, R(1));
  }
};

struct Bias : PairTable {
  INLINE void operator()(Logit x) const {
    const R bias = read<R>(x.head, x.query, x.key);
    x.score = bias == -infinity<R>() ? bias : x.score + bias;  // -inf hides a NaN too.
  }
};

struct Alibi {
  const R *slopes;  // By head.
  int shift;        // Query i sits at key position i + shift.

  INLINE explicit operator bool() const { return slopes; }
  INLINE void operator()(Logit x) const {
    x.score = fma(-in_global(slopes)[x.head], R(abs(x.key - x.query - shift)), x.score);
  }
};

struct BoolMask : PairTable {
  INLINE void operator()(Logit x) const {
    if (!read<u8>(x.head, x.query, x.key)) x.score = -infinity<R>();
  }
};

// Unlike the others, it applies to weights. One draw serves a square of 2 x 2 pairs.
struct Dropout {
  u64 seed, threshold;
  R kept_scale;
  u32 item;

  INLINE explicit operator bool() const { return threshold; }
  // Bit `query % 2 * 2 + key % 2` says whether a pair of the square is dropped.
  INLINE u32 draw(int head, u32 half_query, u32 half_key) const {
    const auto words = philox(half_query, half_key, head, item, seed);
    u32 bits = 0;
    UNROLL for (int i = 0; i < 4; i++) bits |= u32(words.at[i] < threshold) << i;
    return bits;
  }
  // The factor on one pair's weight. `Patch::draw` is quicker for a tile.
  INLINE R operator()(int head, u32 query, u32 key) const {
    const u32 bits = threshold ? draw(head, query / 2, key / 2) : 0;
    return bits >> query % 2 * 2 + key % 2 & 1 ? 0 : kept_scale;
  }
  // A block's columns must start on the border of a square.
  INLINE Range widened(Range columns) const {
    return {threshold && !columns.is_empty() ? columns.begin & ~1 : columns.begin, columns.end};
  }
};

struct Scorer {
  Softcap softcap;
  Bias bias;
  Alibi alibi;
  BoolMask mask;
  Dropout dropout;
  PairTable extra;
  bool has_only_a_mask;  // Or no option at all.

  INLINE void begin(const AttentionParams &params, i64 item, int queries, int keys, int shift) {
    const Scoring &from = params.scoring;
    softcap = Softcap::of(from.softcap);
    bias = {PairTable::of(from.bias, item, queries, keys)};
    alibi = {from.slopes ? from.slopes + item * params.heads : nullptr, shift};
    mask = {PairTable::of(from.mask, item, queries, keys)};
    dropout = {from.held_seed ? __ldg(from.held_seed) : from.seed, from.threshold,
               R(from.kept_scale), u32(item)};
    extra = PairTable::of(from.extra, item, queries, keys);
    has_only_a_mask = !(softcap || bias || alibi || dropout) && dropout.kept_scale == 1;
  }

  // Takes scaled scores to final ones, but for the band. for_each(functor) must call the functor on
  // the Logit of each. `may_hide` is false if the mask is known to show them all.
  template <class ForEach> INLINE void apply(ForEach for_each, bool may_hide = true) const {
    if (!has_only_a_mask) {
      if (softcap) for_each(softcap);
      if (bias) for_each(bias);
      if (alibi) for_each(alibi);
    }
    if (may_hide && mask) for_each(mask);
  }
};

// One thread sets it, before the block's first barrier.
__shared__ Scorer scorer;

INLINE R times_kept_scale(R x) { return SCORED ? x * scorer.dropout.kept_scale : x; }
