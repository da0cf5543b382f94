// One warp of the forward pass on tensor cores. It owns WARP_ROWS queries, and keeps their scores
// and outputs in registers. If LAZY_RESCALE, it tries `absorb_lazily` on each tile first.
//
// If VALUES_IN_KEYS, v is a view of the first features of k, as in MLA, and is not loaded again.
//
// Macros: T, HEAD, VALUE_HEAD, VALUE_SLICES, VALUES_IN_KEYS, SCORED, DECODE, TILE, HOLD,
// LAZY_RESCALE.
#include "attention/lookahead.cuh"

typedef Walked<HEAD, TILE> KeyRows;
typedef Walked<VALUES_IN_KEYS ? HEAD : VALUE_HEAD, TILE> ValueRows;
constexpr int KEY_BLOCKS = TILE / 16;
constexpr int QUERY_BYTES = HEAD > VALUE_HEAD ? KeyRows::ROW_BYTES : ValueRows::ROW_BYTES;
static_assert(!(LAZY_RESCALE && (SCORED || DECODE)), "see `absorb_lazily` and `Task::repair`");

struct Stage {
  static constexpr int VALUES_AT = VALUES_IN_KEYS ? 0 : TILE * KeyRows::ROW_BYTES;
  static constexpr int MASK_AT = VALUES_AT + TILE * ValueRows::ROW_BYTES;
  static constexpr int BYTES = MASK_AT + Mask<TILE>::BYTES;
  KeyRows keys;
  ValueRows values;
  Mask<TILE> mask;

  INLINE Stage(u8 *base) : keys{base}, values{base + VALUES_AT}, mask{base + MASK_AT} {}

  template <class Source>
  INLINE void start_loading(const Task &task, const Source &k, const Source &v, int first) const {
    load_up_to<TILE>(task.block_keys.end - first, [&](int count) {
      keys.start_loading(k, first, count);
      if (!VALUES_IN_KEYS) values.start_loading(v, first, count);
    });
    mask.fill(task.geometry, first);
  }
};

struct WarpState {
  const Task &task;
  const int first_query, slice;
  Held<HEAD> queries;
  OutputTile<SLICE> outputs;
  OnlineSoftmax softmax[THREAD_ROWS];
  bool some_max_is_modest = false, all_maxima_are_modest = false;  // In the whole warp.

  INLINE bool has_queries() const { return first_query < task.geometry.rows; }

  INLINE void take_in(const Stage &stage, int first_key) {
    u32 lazy_rows = 0;
    if (LAZY_RESCALE && absorb_lazily(stage, first_key, lazy_rows)) return;
    absorb(stage, first_key, lazy_rows);
  }

  // Past this limit, the rounding error of a score is no longer small beside 1.
  INLINE bool has_modest_max(int m) const { return fabsf(softmax[m].row_max) < 1 << 12; }

  INLINE ValueRows own_values(const Stage &stage) const {
    return {stage.values.base + slice_of(slice).begin * sizeof(T)};
  }
  template <class Values>
  INLINE void add_values(const HalfWeights &weights, const Values &values, int block) {
    outputs.add_block(weights, values, block, slice_of(slice).size());
  }

  // Takes in a tile of keys without updating any row_max, or changes nothing and returns false.
  //
  // Softmax gives the same result whatever is subtracted from a row's scores. So the old row_max
  // will do, as long as the weights fit in a half. That spares the search for a new one, and the
  // rescaling of the outputs. The tile must need no mask.
  //
  // One row can make the whole warp fail, but no other row's bits may show that. So bit m of
  // `lazy_rows` is set if row m would have succeeded, and `absorb` then treats it as this does.
  INLINE bool absorb_lazily(const Stage &stage, int first_key, u32 &lazy_rows) {
    const Range all = task.geometry.seen_by_all(first_query);
    const bool is_unmasked = first_key >= all.begin && first_key + TILE <= all.end;
    if (!some_max_is_modest || !is_unmasked) return false;
    constexpr float LARGEST_SUM = 1 << 14;
    // Queries that are not held in registers are read once, for all blocks of keys together.
    constexpr int TOGETHER = HOLD ? 1 : KEY_BLOCKS;
    HalfWeights weights[KEY_BLOCKS];
    PerRow sums;
    UNROLL for (int block = 0; block < KEY_BLOCKS; block += TOGETHER) {
      ScoreTile<16 * TOGETHER> scores;
      scores.add_from_block(queries, stage.keys, block);
      for_each(scores, [&](float &s, int m, int n) {
        s = power_of_two(fmaf(s, task.scale, -softmax[m].row_max));
        sums[m] = block == 0 && n == 0 ? s : sums[m] + s;
      });
      UNROLL for (int n = 0; n < TOGETHER; n++) scores.round_block(n, weights[block + n]);
    }
    bool fits = all_maxima_are_modest;
    UNROLL for (int m = 0; m < THREAD_ROWS; m += 2) fits &= sums[m] + sums[m + 1] < LARGEST_SUM;
    if (!__all_sync(ALL_LANES, fits)) {
      UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
        lazy_rows |= u32(has_modest_max(m) && sums[m] < LARGEST_SUM) << m;
      }
      UNROLL for (int i = 1; i < ROW_LANES; i *= 2) lazy_rows &= shuffle_xor(lazy_rows, i);
      return false;
    }
    UNROLL for (int m = 0; m < THREAD_ROWS; m++) softmax[m].row_sum += sums[m];
    UNROLL for (int n = 0; n < KEY_BLOCKS; n++) add_values(weights[n], own_values(stage), n);
    return true;
  }

  // Takes in any tile of keys, by a step of the online softmax. A block of 16 keys is skipped if no
  // query of the warp sees it, and is masked only if some query does not see all of it.
  INLINE void absorb(const Stage &stage, int first_key, u32 lazy_rows) {
    const Range any = task.geometry.seen_by_any(first_query);
    const Range all = task.geometry.seen_by_all(first_query);
    if (max(first_key, any.begin) >= min(first_key + TILE, any.end)) return;
    TileCells cells = block_mask.of_warp(first_query, first_key);
    const bool is_inside = SCORED && all.covers(first_key, TILE);
    if (SCORED && !is_inside) cells.keep({any.begin - first_key, any.end - first_key});
    if (!cells.shows_any()) return;
    auto is_live = [&](int block) {
      if (SCORED) return cells.shows_any(16 * block, 16);
      return first_key + 16 * block < any.end && first_key + 16 * (block + 1) > any.begin;
    };
    const bool has_more_than_a_mask = SCORED && !scorer.has_only_a_mask;
    const auto keys = stage.keys.operands();
    ScoreTile<16> tiles[KEY_BLOCKS];
    PerRow tile_max, rescale;
    auto is_lazy = [&](int m) { return LAZY_RESCALE && lazy_rows >> m & 1; };
    UNROLL for (float &largest : tile_max) largest = -infinity<float>();
    UNROLL for (int block = 0; block < KEY_BLOCKS; block++) {
      ScoreTile<16> &scores = tiles[block];
      if (!is_live(block)) {  // Without `opaque`, live blocks would be zeroed too.
        for_each(scores, [](float &s, int, int) { s = opaque(0.f); });
        continue;
      }
      scores.add_from_block(queries, keys, block);
      if constexpr (LAZY_RESCALE) {  // Adding -0 leaves the rounded product.
        for_each(scores, [&](float &s, int m, int) {
          s = fmaf(s, task.scale, is_lazy(m) ? -softmax[m].row_max : -0.f);
        });
      } else {
        scale_scores(scores, task.scale);
      }
      const int key = first_key + 16 * block;
      if constexpr (SCORED) {
        const bool may_hide = cells.hides_any(16 * block, 16);
        Patch<16> patch{task.head, first_query, key};
        if (may_hide | has_more_than_a_mask) patch.apply_options(scores, may_hide);
      }
      if (!is_inside && (key < all.begin || key + 16 > all.end)) {
        const int own_key = key + scores.thread_column(0);
        for_each(scores, [&](float &s, int m, int n) {
          const auto seen = stage.mask.seen_by(task.geometry, first_query, thread_row(m));
          seen.hide_unless_seen(own_key, scores.thread_column(n) - scores.thread_column(0), s);
        });
      }
      row_max(tile_max, scores);
    }

    bool some = false, every = true;
    UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
      rescale[m] = softmax[m].update_max<ROW_LANES>(is_lazy(m) ? -infinity<float>() : tile_max[m]);
      some |= has_modest_max(m), every &= has_modest_max(m);
    }
    if constexpr (LAZY_RESCALE) {
      some_max_is_modest = __any_sync(ALL_LANES, some);
      all_maxima_are_modest = __all_sync(ALL_LANES, every);
    }
    // At the first tile the outputs are still 0.
    const int first_tile = SCORED ? max(any.begin, task.block_keys.begin) : any.begin;
    if (first_key > first_tile) scale_rows(outputs, rescale);

    const auto values = own_values(stage).operands();
    PerRow sums = {};
    UNROLL for (int block = 0; block < KEY_BLOCKS; block++) {
      if (!is_live(block)) continue;
      ScoreTile<16> &scores = tiles[block];
      for_each(scores, [&](float &s, int m, int) {
        s = weight_of(s - (is_lazy(m) ? 0 : softmax[m].safe_max()));
        sums[m] += s;
      });
      if constexpr (SCORED) {
        // Summed here, so that the weights need not be kept as they were before dropout.
        UNROLL for (float &sum : sums) sum = opaque(sum);
        if (has_more_than_a_mask) {
          Patch<16> patch{task.head, first_query, first_key + 16 * block};
          patch.draw(), patch.drop(scores);
        }
      }
      HalfWeights weights;
      scores.round_block(0, weights);
      add_values(weights, values, block);
    }
    UNROLL for (int m = 0; m < THREAD_ROWS; m++) softmax[m].row_sum += sums[m];
  }

  INLINE void write() {
    // Slices share their queries, so neither may stage its outputs over them.
    if (VALUE_SLICES > 1 || task.is_split()) {
      return task.write(outputs, softmax, first_query, slice);
    }
    __syncwarp();
    UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
      task.finish(softmax[m], first_query + thread_row(m));
      const float factor = times_kept_scale(reciprocal(softmax[m].row_sum));
      outputs.stage_row(m, queries.base, [&](float low, float high, int) {
        const u32 pair = pack_pair<T>(low * factor, high * factor);
        return softmax[m].saw_a_key() ? pair : 0;
      });
    }
    __syncwarp();
    outputs.write_staged(task.geometry.rows - first_query, queries.base,
                         [&](int row) { return task.out_row(first_query + row); });
  }
};
