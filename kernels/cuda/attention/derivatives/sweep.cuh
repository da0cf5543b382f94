// The frame of attention's derivatives. A block holds rows and walks the columns that they see,
// recomputing the weights from `lse`. Each result row belongs to one warp, so none needs an atomic.
// It computes STEP columns at a time. With 2 STAGES it loads the next tile meanwhile.
//
// Macros: T, ALIGNED, SCORED, TENSOR_CORES, WARPS, WARP_ROWS, TILE, STEP, STAGES, SHARED_BYTES.
#include "attention/repair.cuh"

// At the edges of the band, work is skipped in runs of this many columns.
constexpr int GRAIN = TENSOR_CORES ? 16 : STEP;

// What one block has to do.
struct alignas(16) Sweep : Part {
  Geometry geometry;
  R scale;                     // Of scores, with SCORE_FACTOR.
  mutable int has_coarse_lse;  // Only if SCORED; see `HeldQueries`.
};

// Calls work(sweep) for each part of the block. Rows are keys if TRANSPOSED. Before that, one
// thread calls locate(part, query_order, key_order), to note where the operands lie. Like the
// Sweep, its notes belong in shared memory, since the inner loops have no registers to spare.
template <bool TRANSPOSED, class Locate, class Work>
INLINE void for_each_sweep(const AttentionParams &params, Locate locate, Work work) {
  __shared__ Sweep sweep;
  auto begin = [&](Part part) {
    static_cast<Part &>(sweep) = part, sweep.scale = params.scale * SCORE_FACTOR;
    if (SCORED) sweep.has_coarse_lse = false;
    const Order rows = sweep.geometry.row_order(), columns = sweep.geometry.column_order();
    locate(part, TRANSPOSED ? columns : rows, TRANSPOSED ? rows : columns);
  };
  const int heads = TRANSPOSED ? params.key_heads : params.heads;
  for_each_part<TRANSPOSED, false>(params, heads, sweep.geometry, begin, [&] { work(sweep); });
}

// An lse is *coarse* if it is so large that its rounding would show in the weights: -1e9 + log(8)
// is -1e9. Scored kernels measure what the rounding has lost. Plain ones have no instruction to
// spare for that, and leave the query to repair.cuh. As that is slow, their limit is as high as the
// precision of T allows.
constexpr R LARGEST_FINE_LSE = SCORED ? 256 : is_same<T, bf16> ? 1 << 15 : is_half<T> ? 4096 : 1024;
INLINE bool is_coarse(R lse) { return fabs(lse) > LARGEST_FINE_LSE && fabs(lse) < infinity<R>(); }

// An lse and what its rounding lost. A score's weight is weight_of((score - lse) - remainder).
struct alignas(2 * sizeof(R)) FineLse {
  R lse, remainder;
};

// What a query brings to each of its pairs. The defaults are those of a query that sees no key.
struct alignas(2 * sizeof(R)) QueryTerms {
  // With SCORE_FACTOR. If the query sees no key this is +inf, which makes every weight 0. If the
  // query needs a repair it is -inf, which makes every weight infinite.
  R lse = infinity<R>();
  R delta = 0;  // As in d_queries.cu.

  INLINE bool saw_a_key() const { return lse != infinity<R>(); }
  INLINE bool awaits_repair() const { return !SCORED && lse == -infinity<R>(); }
};

struct FineTerms : QueryTerms {
  R remainder = 0;  // As in FineLse. Only scored kernels use it.
};

// The terms of this thread's rows, in a block that holds queries.
//
// If SCORED and one of the block's queries has a coarse lse, the block first walks one more lap, to
// *refine* it. That lap only sums the weights, and the log of a query's sum is its remainder.
struct HeldQueries {
  const Sweep &sweep;
  FineTerms terms[THREAD_ROWS];
  PerRow sums = {};
  bool is_refining = false;

  INLINE FineTerms &operator[](int m) { return terms[m]; }

  // Call this in `load_rows` of `Walker::walk`, and the next in `hold_rows`.
  INLINE void set_lse(int m, R lse) {
    const R scaled = !SCORED && is_coarse(lse) ? -infinity<R>() : lse * R(SCORE_FACTOR);
    terms[m].lse = lse == -infinity<R>() ? infinity<R>() : scaled;
    if (SCORED && is_coarse(lse)) sweep.has_coarse_lse = true;
  }
  INLINE void start() { is_refining = SCORED && sweep.has_coarse_lse; }

  // Both return whether this is the refining lap.
  template <int N> INLINE bool refine(ScoreTile<N> &weights) {
    if (is_refining) row_sum(sums, weights);
    return is_refining;
  }
  INLINE bool end_lap() {
    if (!is_refining) return false;
    UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
      const R sum = sum_over_lanes<ScoreTile<STEP>::LANES>(sums[m]);
      if (is_coarse(terms[m].lse)) terms[m].remainder = log_base_two(sum) * R(LN_2);
    }
    is_refining = false;
    return true;
  }
};

// Columns that a warp takes at once.
template <int COUNT> struct Step {
  static constexpr int COLUMNS = COUNT;
  int first, in_tile;  // Its first column, within the item and within the tile.
  int live;            // No row of the warp sees past this many of them.
  bool is_masked;      // Some row may not see some column.
  Mask<TILE> mask;
  bool may_hide = true;  // As in `Scorer::apply`.
};

struct Nothing {
  template <class... Arguments> INLINE void operator()(Arguments...) const {}
};

// A warp's part of a sweep. Shared memory holds each warp's scratch and HELD_ROW_BYTES for each of
// its rows, which later stage its results; then STAGES tiles of TILE_BYTES, each with its mask.
template <int HELD_ROW_BYTES, int TILE_BYTES> struct Walker {
  static constexpr int STAGE_BYTES = TILE_BYTES + Mask<TILE>::BYTES;
  static constexpr int WARP_BYTES = WARP_ROWS * HELD_ROW_BYTES + ScoreTile<STEP>::SCRATCH_BYTES;
  static_assert(WARPS * WARP_BYTES + STAGES * STAGE_BYTES == SHARED_BYTES,
                "as the launcher has it");
  static_assert(!TENSOR_CORES || (WARP_BYTES | STAGE_BYTES) % CACHE_LINE == 0,
                "as the swizzle needs");
  const Sweep &sweep;
  // Passing through a shuffle tells the compiler that the whole warp branches alike on this.
  const int number = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0);

  INLINE int first_row() const { return sweep.first_row + number * WARP_ROWS; }
  INLINE int rows_left() const { return sweep.geometry.rows - first_row(); }
  INLINE Range columns() const { return sweep.geometry.seen_by_any(first_row()); }
  // A row past the last stands in for the last.
  INLINE int existing_row(int m) const {
    return min(first_row() + thread_row(m), sweep.geometry.rows - 1);
  }
  // Where that row lies in the item.
  INLINE int place(int m) const { return sweep.geometry.row_order().place(existing_row(m)); }
  INLINE u8 *held() const { return dynamic_shared<u8>() + number * WARP_BYTES; }
  INLINE u8 *scratch() const { return held() + WARP_ROWS * HELD_ROW_BYTES; }

  // The derivative of the softmax, unless SCORED. It turns the dot products in `scores` into
  // weights. Each of `derivatives`, which are the gradients of the weights or the tangents of the
  // scores, becomes weight * (derivative - delta). terms(m, n) are those of the pair's query.
  // Hidden pairs become 0 in both tiles, whatever they held.
  template <int N, class Terms>
  INLINE void softmax_derivative(Step<N> step, ScoreTile<N> &scores, ScoreTile<N> &derivatives,
                                 Terms terms) const {
    UNROLL for (int n = 0; n < scores.THREAD_COLUMNS; n++) {
      UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
        const QueryTerms query = terms(m, n);
        scores.at(m, n) = power_of_two(fma(scores.at(m, n), sweep.scale, -query.lse));
        derivatives.at(m, n) = scores.at(m, n) * (derivatives.at(m, n) - query.delta);
      }
    }
    mask(step, [&](int m, int n) { scores.at(m, n) = derivatives.at(m, n) = 0; });
  }

  // Whether the call has at most a mask, and nothing to read or write for each pair.
  INLINE static bool has_only_a_mask() { return SCORED && scorer.has_only_a_mask && !scorer.extra; }

  // `softmax_derivative` if that is so and no lse is coarse. It gives the same numbers as the next
  // two in far fewer instructions, and of `patch` it sets only `hidden`.
  template <int N, bool TRANSPOSED, class Terms>
  INLINE void masked_derivative(Step<N> step, Patch<N, TRANSPOSED> &patch, ScoreTile<N> &scores,
                                ScoreTile<N> &derivatives, Terms terms) const {
    for_each(scores, [&](R &score, int m, int n) {
      const QueryTerms query = terms(m, n);
      score = weight_of(rounded_product(score, sweep.scale) - query.lse);
      derivatives.at(m, n) = score * (derivatives.at(m, n) - query.delta);
    });
    auto hide = [&](int m, int n) {
      scores.at(m, n) = derivatives.at(m, n) = 0, patch.hidden |= patch.bit(m, n);
    };
    if (step.may_hide && scorer.mask) patch.for_each_masked(hide);
    mask(step, hide);
  }

  // If SCORED: turns the dot products into weights before dropout, and completes `patch`. A pair is
  // hidden by the band, by a score of -inf, or because its query sees no key.
  template <int N, bool TRANSPOSED, class Terms>
  INLINE void scored_weights(Step<N> step, Patch<N, TRANSPOSED> &patch, ScoreTile<N> &scores,
                             Terms terms) const {
    scale_scores(scores, sweep.scale);
    patch.apply_options(scores, step.may_hide);
    mask(step, [&](int m, int n) { scores.at(m, n) = -infinity<R>(); });
    for_each(scores, [&](R &score, int m, int n) {
      const FineTerms query = terms(m, n);
      if (score == -infinity<R>() || !query.saw_a_key()) patch.hidden |= patch.bit(m, n);
      score = patch.is_hidden(m, n) ? 0 : weight_of((score - query.lse) - query.remainder);
    });
    patch.draw();
  }

  // The backward pass's `softmax_derivative` if SCORED. `scores` become the weights after dropout.
  // `gradients` come in as those of the weights, and leave as those of the scaled scores. Midway,
  // while they are those of the final scores, this calls inspect().
  template <int N, bool TRANSPOSED, class Terms, class Inspect>
  INLINE void scored_backward(Step<N> step, Patch<N, TRANSPOSED> &patch, ScoreTile<N> &scores,
                              ScoreTile<N> &gradients, Terms terms, Inspect inspect) const {
    scored_weights(step, patch, scores, terms);
    patch.drop(gradients, scorer.dropout.kept_scale);
    for_each(gradients, [&](R &x, int m, int n) {
      x = patch.is_hidden(m, n) ? 0 : scores.at(m, n) * (x - terms(m, n).delta);
    });
    inspect();
    for_each(gradients, [&](R &x, int m, int n) {
      if (!patch.is_hidden(m, n)) x *= patch.d_softcap.at(m, n);
    });
    patch.drop(scores);
  }

  // Walks the block's columns `laps` times, each *lap* from first to last. A lap that refines
  // the lse comes on top of those. Tiles that no row of the block sees are never loaded.
  //
  //   load_rows()                     starts loading the warp's rows, if it has any
  //   hold_rows()                     follows once they are there
  //   load(stage, lap, first, count)  starts loading a tile, with zeros past `count` columns
  //   absorb(stage, step)             takes in some of a tile's columns
  //   prepare(stage, count)           comes before that, once for each tile, in the whole block
  //   end_lap()                       follows each lap's last tile
  template <class LoadRows, class HoldRows, class Load, class Absorb, class Prepare = Nothing,
            class EndLap = Nothing>
  INLINE void walk(int laps, LoadRows load_rows, HoldRows hold_rows, Load load, Absorb absorb,
                   Prepare prepare = {}, EndLap end_lap = {}) const {
    if (laps == 0 || sweep.block_sees.is_empty()) return;
    struct Position {
      int lap, first;
    } now{0, sweep.block_sees.begin};
    int next_shown;  // Only if SCORED.
    auto next = [&] {
      const int first = SCORED ? next_shown : now.first + TILE;
      return first < sweep.block_sees.end ? Position{now.lap, first}
                                          : Position{now.lap + 1, sweep.block_sees.begin};
    };
    auto stage = [&](int i) { return dynamic_shared<u8>() + WARPS * WARP_BYTES + i * STAGE_BYTES; };
    auto load_stage = [&](int i, Position at) {
      load_up_to<TILE>(sweep.block_sees.end - at.first,
                       [&](int count) { load(stage(i), at.lap, at.first, count); });
      Mask<TILE>{stage(i) + TILE_BYTES}.fill(sweep.geometry, at.first);
    };
    load_stage(0, now);
    if (rows_left() > 0) load_rows();
    await_copies();
    __syncthreads();
    if (rows_left() > 0) hold_rows();
    if (SCORED) laps += sweep.has_coarse_lse;
    for (int current = 0;; current ^= STAGES - 1) {
      if (SCORED) next_shown = block_mask.next_tile(now.first, sweep.block_sees.end);
      if (STAGES == 2 && next().lap < laps) load_stage(current ^ 1, next());
      if constexpr (SCORED) prepare(stage(current), sweep.block_sees.end - now.first);
      absorb_tile(stage(current), now.first, absorb);
      if (SCORED && next().lap > now.lap) end_lap();
      now = next();
      if (now.lap == laps) break;
      if (STAGES == 1) __syncthreads(), load_stage(0, now);
      // With two stages one barrier serves twice: the next is full, and this one is free.
      await_copies();
      __syncthreads();
    }
  }

  // Writes finish(sum, m, feature) to the warp's rows of `out`, a contiguous array in which the
  // item starts at row `start`.
  template <int SIZE, class Finish>
  INLINE void write(OutputTile<SIZE> &sums, T *out, i64 start, int heads, Finish finish) const {
    T *item = out + (start * heads + sweep.head) * SIZE;
    auto row_at = [&, first = first_row(), order = sweep.geometry.row_order()](int row) {
      return item + i64(order.place(first + row)) * heads * SIZE;
    };
    sums.write(rows_left(), held(), row_at, finish);
  }

  // The same with zeros, for a block that walks nothing.
  template <int SIZE> INLINE void write_zeros(T *out, i64 start, int heads) const {
    constexpr int N = SIZE * sizeof(T) % 16 == 0 && ALIGNED ? 16 / sizeof(T) : 1, PACKS = SIZE / N;
    T *first = out + ((start + first_row()) * heads + sweep.head) * SIZE;
    NO_UNROLL for (u32 i = threadIdx.x % WARP; i < min(rows_left(), WARP_ROWS) * PACKS; i += WARP) {
      store(first + i64(i / PACKS) * heads * SIZE + i % PACKS * N, Pack<T, N>{});
    }
  }

 private:
  template <int N, class Hide> INLINE void mask(Step<N> step, Hide hide) const {
    if (!step.is_masked) return;
    for_each_unseen<N>(step.mask, sweep.geometry, first_row(), step.first, hide);
  }

  template <class Absorb> INLINE void absorb_tile(u8 *stage, int first, Absorb absorb) const {
    const Range any = sweep.geometry.seen_by_any(first_row());
    const Range all = sweep.geometry.seen_by_all(first_row());
    const Mask<TILE> tile_mask{stage + TILE_BYTES};
    const int end = any.is_empty() ? 0 : min(any.end - first, TILE);
    const int begin = max(any.begin - first, 0) / GRAIN * GRAIN;
    if constexpr (SCORED) {
      static_assert(!SCORED || STEP == GRAIN, "so that each step asks `cells`");
      TileCells cells = block_mask.of_warp(first_row(), first);
      cells.skip(min(begin, TILE));
      const bool is_inside = all.covers(first, TILE);
      NO_UNROLL for (int i = begin; i < end; i += GRAIN, cells.skip(GRAIN)) {
        if (!cells.shows_any(0, GRAIN)) continue;
        const bool is_masked = !is_inside && !all.covers(first + i, GRAIN);
        absorb(stage, Step<GRAIN>{first + i, i, min(end - i, GRAIN), is_masked, tile_mask,
                                  cells.hides_any(0, GRAIN)});
      }
    } else {
      NO_UNROLL for (int i = begin; i < end;) {
        if (STEP > GRAIN && i + STEP <= TILE && all.covers(first + i, STEP)) {
          absorb(stage, Step<STEP>{first + i, i, STEP, false, tile_mask});
          i += STEP;
        } else {
          const bool is_masked = !all.covers(first + i, GRAIN);
          absorb(stage, Step<GRAIN>{first + i, i, min(end - i, GRAIN), is_masked, tile_mask});
          i += GRAIN;
        }
      }
    }
  }
};
