// What every pass does to a tile of dot products: the soft cap, and the band's mask.
//
// Macros: SOFTCAP.
#include "attention/geometry.cuh"
#include "common/wgmma.cuh"

// Past this many powers of two, the rounding error of a score is no longer small beside 1.
constexpr float LARGEST_MODEST_SCORE = 1 << 10;

// A weight is exp2(score * scale - shift). A *score* is a dot product, or its tanh under a cap.
// `scale` is positive, so the largest score has the largest weight.
struct Scaling {
  float scale, before_tanh;

  INLINE static Scaling of(const AttentionParams &params) {
    if (!SOFTCAP) return {float(params.scale * LOG2_E), 0};
    const float cap = params.scoring.softcap;
    return {cap * float(LOG2_E), __fdividef(params.scale * (2 * LOG2_E), cap)};
  }

  // This tanh is good to 2e-7. The hardware's own has 11 bits, and the cap would magnify its error.
  template <int N> INLINE void cap(Sums<N> &dots) const {
    if (!SOFTCAP) return;
    dots.for_each([&](float &x, int, int) {
      x = fmaf(-2, reciprocal(power_of_two(x * before_tanh) + 1), 1);
    });
  }
};

// Sets to `hidden` what the rows do not see of a tile that holds `columns`, and all after those.
// The warpgroup's rows start at `first_row`.
template <int N>
INLINE void hide_unseen(Sums<N> &tile, const Geometry &geometry, int first_row, Range columns,
                        float hidden) {
  const int own = columns.begin + tile.column(0);
  int begin[2], end[2];
  UNROLL for (int m = 0; m < 2; m++) {
    const Range seen = geometry.seen_by(first_row + tile.row(m));
    begin[m] = seen.begin - own, end[m] = min(seen.end, columns.end) - own;
  }
  // Most masked tiles meet only one side of the band.
  if (__any_sync(ALL_LANES, max(begin[0], begin[1]) > 0)) {
    tile.for_each([&](float &x, int m, int n) {
      if (tile.first_lanes_column(n) < begin[m]) x = hidden;
    });
  }
  if (__any_sync(ALL_LANES, min(end[0], end[1]) <= tile.first_lanes_column(tile.COLUMNS - 1))) {
    tile.for_each([&](float &x, int m, int n) {
      if (tile.first_lanes_column(n) >= end[m]) x = hidden;
    });
  }
}
