// What a norm and its gradient need to know of a whole row.
//
// Defines: those of rowwise.cuh, NORM.
#include "layers/rowwise.cuh"

enum Norm { LAYER, RMS, L2 };

constexpr bool NEEDS_UNIT = !is_same<T, f16>;
// A unit for the smallest rows, whose inverse suits the largest, and the least safe sum of squares.
constexpr R LARGE_UNIT = is_same<R, float> ? 0x1p90 : 0x1p600;
constexpr R FEW_SQUARES = is_same<R, float> ? 0x1p-100 : 0x1p-900;
// One to find a unit, and two to find the pivot of a row whose elements are all equal.
constexpr int ATTEMPTS = 4;

// An element's *pull* is the gradient of its normalised value: the result's, times the weight.
struct Moments {
  // 1, or a power of two that brings the row's squares within range. All else is of `x * unit`.
  R unit;
  // A layer's mean is pivot + residue, which is more accurate than one number could be.
  R pivot, residue, scale;
  // The parts of the pulls that normalising undoes: a shift of the row, and a stretch.
  R shift, stretch;

  INLINE R in_units(R x) const { return NEEDS_UNIT ? x * unit : x; }
  INLINE R deviation(R x) const { return NORM == LAYER ? in_units(x) - pivot : in_units(x); }
  INLINE R normalise(R x) const {
    return NORM == LAYER ? fma(deviation(x), scale, -residue * scale) : deviation(x) * scale;
  }
  INLINE R gradient(R normal, R pull) const {
    return ((NORM == LAYER ? pull - shift : pull) - normal * stretch) * in_units(scale);
  }
};

// Whether it holds in any team that shares this one's shuffles or barriers.
INLINE bool in_any_team(bool holds) {
  if constexpr (TEAM < WARP) return __any_sync(ALL_LANES, holds);
  else if constexpr (TEAM > WARP && TEAMS > 1) return __syncthreads_or(holds);
  else return holds;
}

// `walk(columns, visit)` calls `visit(x, pull)` for this thread's elements among the row's first
// `columns`. Every thread of the block must call this. Pulls count only if BACKWARD.
template <bool BACKWARD, class Walk> INLINE Moments measure(i64 features, R eps, Walk walk) {
  const R share = 1 / R(features);
  Moments moments = {1};
  R squares, deviations, products, pulls;
  if constexpr (NORM == LAYER) {
    // To spare a wide row a reading, its pivot is the mean of its first few thousand columns.
    walk(WIDE ? STEP : features, [&](R x, R) { moments.pivot += x; });
    sum_over_team(moments.pivot);
    moments.pivot *= WIDE ? R(1) / STEP : share;
  }

  // A row is summed again if its squares overflow, or underflow where `eps` does not hide that; or
  // if its pivot is so far from its mean that the variance would cancel.
  NO_UNROLL for (int attempt = 1;; attempt++) {
    squares = deviations = products = pulls = 0;
    walk(features, [&](R x, R pull) {
      const R deviation = moments.deviation(x);
      squares += deviation * deviation, deviations += deviation;
      products += deviation * pull, pulls += pull;
    });
    if constexpr (NORM == LAYER && BACKWARD) sum_over_team(squares, deviations, products, pulls);
    else if constexpr (NORM == LAYER) sum_over_team(squares, deviations);
    else if constexpr (BACKWARD) sum_over_team(squares, products);
    else sum_over_team(squares);

    const bool may_scale = NEEDS_UNIT && attempt == 1;
    const bool too_large = may_scale && !(squares < infinity<R>());
    const bool too_small = may_scale && squares + (NORM == L2 ? eps * eps : eps) < FEW_SQUARES &&
                           fabs(moments.pivot) < 1;
    const bool far = NORM == LAYER && 2 * deviations * (deviations * share) > squares;
    if (attempt == ATTEMPTS || !in_any_team(too_large || too_small || far)) break;
    if (too_large || too_small) {
      moments.unit = too_large ? 1 / LARGE_UNIT : LARGE_UNIT, moments.pivot = 0;
    } else if (far) {
      moments.pivot += deviations * share;
    }
  }

  if constexpr (NORM == L2) {
    const R length = sqrt(squares), least = moments.in_units(eps);
    moments.scale = 1 / (length < least ? least : length);
    moments.stretch = length < least ? 0 : products * moments.scale;
    return moments;
  }
  R variance = squares * share;
  if constexpr (NORM == LAYER) {
    moments.residue = deviations * share, moments.shift = pulls * share;
    variance -= moments.residue * moments.residue;
    variance = variance < 0 ? 0 : variance;  // Unlike fmax, this keeps a NaN.
    products -= moments.residue * pulls;
  }
  moments.scale = rsqrt(variance + moments.in_units(moments.in_units(eps)));
  // In a small unit `eps` underflows, which matters if the row's elements are all equal.
  if (NORM == LAYER && moments.unit < 1 && variance == 0) moments.scale = rsqrt(eps) * LARGE_UNIT;
  moments.stretch = products * share * moments.scale;
  return moments;
}

INLINE Vector read_or(const T *optional, i64 column, R otherwise) {
  return optional ? Vector::read(optional + column) : Vector::all(otherwise);
}
