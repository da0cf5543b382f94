// What a norm and its gradient need to know of a whole row.
//
// Defines: those of rowwise.cuh, NORM.
#include "rowwise.cuh"

enum Norm { LAYER, RMS, L2 };

// An element's *pull* is the gradient of its normalised value: the result's, times the weight.
struct Moments {
  // A layer's mean is pivot + residue, which is more accurate than one number could be.
  R pivot, residue, scale;
  // The parts of the pulls that normalising undoes: a shift of the row, and a stretch.
  R shift, stretch;

  INLINE R normalise(R x) const {
    return NORM == LAYER ? fma(x - pivot, scale, -residue * scale) : x * scale;
  }
  INLINE R gradient(R normal, R pull) const {
    return ((NORM == LAYER ? pull - shift : pull) - normal * stretch) * scale;
  }
};

// `walk(columns, visit)` calls `visit(x, pull)` for this thread's elements among the row's first
// `columns`. Every thread of the block must call this. Pulls count only if BACKWARD.
template <bool BACKWARD, class Walk> INLINE Moments measure(i64 features, R eps, Walk walk) {
  const R share = 1 / R(features);
  Moments moments = {};
  R squares = 0, deviations = 0, products = 0, pulls = 0;
  auto sum_about_pivot = [&] {
    squares = deviations = products = pulls = 0;
    walk(features, [&](R x, R pull) {
      const R deviation = x - moments.pivot;
      squares += deviation * deviation, deviations += deviation;
      products += deviation * pull, pulls += pull;
    });
    if constexpr (NORM == LAYER && BACKWARD) sum_over_team(squares, deviations, products, pulls);
    else if constexpr (NORM == LAYER) sum_over_team(squares, deviations);
    else if constexpr (BACKWARD) sum_over_team(squares, products);
    else sum_over_team(squares);
  };

  if constexpr (NORM == LAYER) {
    // To spare a wide row a reading, its pivot is the mean of its first few thousand columns.
    walk(WIDE ? STEP : features, [&](R x, R) { moments.pivot += x; });
    sum_over_team(moments.pivot);
    moments.pivot *= WIDE ? R(1) / STEP : share;
    sum_about_pivot();
    if (WIDE && 2 * deviations * (deviations * share) > squares) {  // The variance would cancel.
      moments.pivot += deviations * share;
      sum_about_pivot();
    }
    moments.residue = deviations * share;
    moments.scale = rsqrt(fmax(squares * share - moments.residue * moments.residue, R(0)) + eps);
    moments.shift = pulls * share;
    moments.stretch = (products - moments.residue * pulls) * share * moments.scale;
  } else if constexpr (NORM == RMS) {
    sum_about_pivot();
    moments.scale = rsqrt(squares * share + eps);
    moments.stretch = products * share * moments.scale;
  } else {
    sum_about_pivot();
    const R length = sqrt(squares);
    moments.scale = 1 / (length < eps ? eps : length);
    moments.stretch = length < eps ? 0 : products * moments.scale;
  }
  return moments;
}

INLINE Vector read_or(const T *optional, i64 column, R otherwise) {
  return optional ? Vector::read(optional + column) : Vector::all(otherwise);
}
