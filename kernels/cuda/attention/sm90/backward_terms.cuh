// Where a consumer of the backward pass finds the shift and the delta of each pair's query.
//
// Macros: T, HEAD, TILE.
#include "attention/sm90/backward_loader.cuh"
#include "attention/sm90/scores.cuh"
#include "attention/softmax.cuh"

// `d_lse` may be null.
struct ForwardResults {
  const T *out;
  const float *lse, *d_lse;
};

// If rows are queries, a thread works out the terms of its two rows at the start of a task.
struct RowTerms {
  float shifts[2], deltas[2];

  INLINE float shift(const Pipeline &, int m, int) const { return shifts[m]; }
  INLINE float delta(const Pipeline &, int m, int) const { return deltas[m]; }

  // Also leaves them in `terms`. The consumer's rows start at `first_row`.
  INLINE void begin(const AttentionParams &params, const Task &task, int first_row, HeldTile d_out,
                    ForwardResults forward, float *terms) {
    constexpr int PER_LANE = HEAD / 32;
    // A quad shares a row. Two quads take opposite halves of a panel, so that no banks conflict.
    auto chunk = [](int i) { return threadIdx.x % 8 ^ i % 2 * 4; };
    Pack<T, 8> outs[2][PER_LANE];
    float lses[2], d_lses[2];
    UNROLL for (int m = 0; m < 2; m++) {
      const int query = min(first_row + Sums<TILE>::row(m), task.geometry.rows - 1);
      const i64 place = (task.q_start + query) * params.heads + task.head;
      lses[m] = forward.lse[place], d_lses[m] = forward.d_lse ? forward.d_lse[place] : 0;
      UNROLL for (int i = 0; i < PER_LANE; i++) {
        outs[m][i] = load<8>(forward.out + place * HEAD + 8 * chunk(i) + i / 2 * PANEL);
      }
    }
    UNROLL for (int m = 0; m < 2; m++) {
      float dot = 0;
      UNROLL for (int i = 0; i < PER_LANE; i++) {
        const Pack<T, 8> d_outs = d_out.read_chunk<T>(Sums<TILE>::row(m), i / 2, chunk(i));
        UNROLL for (int e = 0; e < 8; e++) dot += widen(d_outs.at[e]) * widen(outs[m][i].at[e]);
      }
      deltas[m] = sum_over_lanes<4>(dot) - d_lses[m];
      // A query that sees no key has an lse of -inf. Its scores are hidden, so any shift will do.
      shifts[m] = lses[m] == -infinity<float>() ? 0 : lses[m] * float(LOG2_E);
    }
    UNROLL for (int m = 0; m < 2; m++) {
      const int query = first_row + Sums<TILE>::row(m);
      if (query >= task.geometry.rows || threadIdx.x % 4 > 0) continue;
      float *shift = shifts_of(terms, params, task.head) + task.q_start + query;
      shift[0] = shifts[m], shift[params.query_total] = deltas[m];
      if (fabsf(shifts[m]) >= LARGEST_MODEST_SCORE) flag_for_redo(params, task);
    }
    __syncwarp();
  }
};

// If columns are queries, their terms come with each tile.
struct ColumnTerms {
  INLINE float shift(const Pipeline &at, int, int n) const { return own(at.terms().shifts, n); }
  INLINE float delta(const Pipeline &at, int, int n) const { return own(at.terms().deltas, n); }
  template <class... Unused> INLINE void begin(const Unused &...) {}

 private:
  // One access serves two neighbouring columns.
  INLINE static float own(const float *terms, int n) {
    return load<2>(terms + Sums<TILE>::column(n / 2 * 2)).at[n % 2];
  }
};
