// The statistics of a whole row that a norm and its gradient need. NORM is one of the three below.
// Macros: T, NORM, TEAM, WIDE.
#include "layers/rowwise.cuh"

enum Norm { LAYER, RMS, L2 };

constexpr bool NEEDS_UNIT = !is_same<T, f16>;
// Tiny rows are scaled by LARGE_UNIT, and huge rows by its inverse. Tiny is under FEW_SQUARES.
constexpr R LARGE_UNIT = is_same<R, float> ? 0x1p90 : 0x1p600;
constexpr R FEW_SQUARES = is_same<R, float> ? 0x1p-100 : 0x1p-900;
// A row may be summed again once for its unit, and twice for its pivot if all elements are equal.
constexpr int ATTEMPTS = 4;

// `d_normal` is the gradient of a normalised value: that of the result, times the weight.
struct Moments {
  // 1, or a power of two that keeps the row's squares in range. All else describes `x * unit`.
  R unit;
  // A layer's mean is pivot + residue, which is more accurate than one number could be.
  R pivot, residue, scale;
  // The means of d_normal and of d_normal * normal, which the gradient of x subtracts.
  R shift, stretch;

  INLINE R in_units(R x) const { return NEEDS_UNIT ? x * unit : x; }
  INLINE R deviation(R x) const { return NORM == LAYER ? in_units(x) - pivot : in_units(x); }
  INLINE R normalise(R x) const {
    return NORM == LAYER ? fma(deviation(x), scale, -residue * scale) : deviation(x) * scale;
  }
  INLINE R gradient(R normal, R d_normal) const {
    return ((NORM == LAYER ? d_normal - shift : d_normal) - normal * stretch) * in_units(scale);
  }
};

// Whether `holds` is true in any team that shares this one's shuffles or barriers.
INLINE bool in_any_team(bool holds) {
  if constexpr (TEAM < WARP) return __any_sync(ALL_LANES, holds);
  else if constexpr (TEAM > WARP && TEAMS > 1) return __syncthreads_or(holds);
  else return holds;
}

// `walk(columns, visit)` calls `visit(x, d_normal)` for this thread's elements among the row's
// first `columns`. Every thread of the block must call this. Only BACKWARD uses `d_normal`.
template <bool BACKWARD, class Walk> INLINE Moments row_moments(i64 features, R eps, Walk walk) {
  const R share = 1 / R(features);
  Moments moments = {1};
  R squares, deviations, products, d_normals;
  if constexpr (NORM == LAYER) {
    // To save a pass over a wide row, its pivot is the mean of its first few thousand columns.
    walk(WIDE ? STEP : features, [&](R x, R) { moments.pivot += x; });
    team_sum(moments.pivot);
    moments.pivot *= WIDE ? R(1) / STEP : share;
  }

  // A row is summed again if its squares overflow, or underflow where `eps` does not hide that; or
  // if its pivot is so far from its mean that the variance would cancel.
  NO_UNROLL for (int attempt = 1;; attempt++) {
    squares = deviations = products = d_normals = 0;
    walk(features, [&](R x, R d_normal) {
      const R deviation = moments.deviation(x);
      squares += deviation * deviation, deviations += deviation;
      products += deviation * d_normal, d_normals += d_normal;
    });
    if constexpr (NORM == LAYER && BACKWARD) team_sum(squares, deviations, products, d_normals);
    else if constexpr (NORM == LAYER) team_sum(squares, deviations);
    else if constexpr (BACKWARD) team_sum(squares, products);
    else team_sum(squares);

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
    moments.residue = deviations * share, moments.shift = d_normals * share;
    variance -= moments.residue * moments.residue;
    variance = variance < 0 ? 0 : variance;  // Unlike fmax, this keeps a NaN.
    products -= moments.residue * d_normals;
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
