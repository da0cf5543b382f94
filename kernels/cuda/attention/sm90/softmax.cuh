// The online softmax of a thread's two queries, over tiles of wgmma's sums.
#include "attention/sm90/scores.cuh"
#include "attention/softmax.cuh"

// As `OnlineSoftmax`, but `row_max` is an unscaled score, and may lag behind the largest so far.
//
// Softmax gives the same result whatever is subtracted from a row's scores. So an old row_max will
// do while the weights stay small enough for a half, and then the outputs need no rescaling.
struct TileSoftmax {
  float row_max[2] = {-infinity<float>(), -infinity<float>()}, row_sum[2] = {};
  float rescale[2];  // The factors on earlier outputs, if `has_moved`.
  bool has_moved;

  // Before the first visible key, all scores are -inf. Subtracting 0 gives them weights of 0.
  INLINE float shift(int m, float scale) const {
    return row_max[m] == -infinity<float>() ? 0 : row_max[m] * scale;
  }

  // Turns scores into weights. The whole warp must call it.
  template <bool FIRST, int N> INLINE void absorb(Sums<N> &scores, float scale) {
    constexpr float LARGEST_EXPONENT = 8;
    float largest[2];
    UNROLL for (int m = 0; m < 2; m++) {
      largest[m] = fold_row(scores, m, [](float a, float b) { return fmaxf(a, b); });
    }
    const float rise = fmaxf(largest[0] - row_max[0], largest[1] - row_max[1]) * scale;
    has_moved = FIRST || __any_sync(ALL_LANES, rise > LARGEST_EXPONENT);
    if (has_moved) {
      UNROLL for (int m = 0; m < 2; m++) {
        const float before = row_max[m];
        float now = fmaxf(before, largest[m]);
        now = fmaxf(now, shuffle_xor(now, 1)), now = fmaxf(now, shuffle_xor(now, 2));
        // Each row decides for itself. Else a key that it does not see could change its rounding.
        if (FIRST || (now - before) * scale > LARGEST_EXPONENT) row_max[m] = now;
        if (FIRST) continue;
        rescale[m] = before == row_max[m] ? 1 : power_of_two((before - row_max[m]) * scale);
        row_sum[m] *= rescale[m];
      }
    }
    const float shifts[2] = {shift(0, scale), shift(1, scale)};
    scores.for_each([&](float &s, int m, int) { s = power_of_two(fmaf(s, scale, -shifts[m])); });
    UNROLL for (int m = 0; m < 2; m++) {
      row_sum[m] += fold_row(scores, m, [](float a, float b) { return a + b; });
    }
  }

 private:
  // In two chains, so that a lone warp need not wait for each result.
  template <int N, class F> INLINE static float fold_row(Sums<N> &tile, int m, F f) {
    float even = tile.at(m, 0), odd = tile.at(m, 1);
    UNROLL for (int n = 2; n < tile.COLUMNS; n += 2) {
      even = f(even, tile.at(m, n)), odd = f(odd, tile.at(m, n + 1));
    }
    return f(even, odd);
  }
};
