// The frame of attention's derivatives: a block holds rows, and walks the columns that they see,
// remaking the weights from `lse`. Each result row belongs to one warp, so none needs an atomic.
//
// Defines: those of either attention_*_tiles.cuh, TENSOR_CORES, TILE (columns loaded at a time),
// STEP (columns computed at a time), STAGES (1, or 2 to load meanwhile), SHARED_BYTES.
#include "attention_geometry.cuh"
#if TENSOR_CORES
#include "attention_mma_tiles.cuh"
#else
#include "attention_exact_tiles.cuh"
#endif

// At the edges of the band, work is skipped in runs of this many columns.
constexpr int GRAIN = TENSOR_CORES ? 16 : STEP;

// What one block has to do.
struct alignas(16) Sweep : Part {
  Geometry geometry;
  R scale;  // Of scores, for powers of two.
};

// Calls work(sweep) for each part of the block. Rows are keys if TRANSPOSED. Before that, one
// thread calls locate(part, query_order, key_order), to note where the operands lie. Both belong in
// shared memory, since the inner loops have no registers to spare.
template <bool TRANSPOSED, class Locate, class Work>
INLINE void for_each_sweep(Batch batch, double scale, const Limits &limits, Locate locate,
                           Work work) {
  __shared__ Sweep sweep;
  auto begin = [&](Part part) {
    static_cast<Part &>(sweep) = part, sweep.scale = scale * LOG2_E;
    const Order rows = sweep.geometry.row_order(), columns = sweep.geometry.column_order();
    locate(part, TRANSPOSED ? columns : rows, TRANSPOSED ? rows : columns);
  };
  for_each_part<TRANSPOSED>(batch, limits, sweep.geometry, begin, [&] { work(sweep); });
}

// What a query brings to each of its pairs.
struct alignas(2 * sizeof(R)) QueryTerms {
  R pivot;   // Its lse, for powers of two.
  R centre;  // Subtracted from the slope of each; see `weigh`.

  // A query that sees no key has an lse of -inf, but a pivot of +inf, which leaves no weight.
  INLINE static R pivot_of(R lse) { return lse == -infinity<R>() ? -lse : lse * R(LOG2_E); }
  INLINE static QueryTerms blind() { return {infinity<R>(), 0}; }
  INLINE bool saw_a_key() const { return pivot != infinity<R>(); }
};

// Columns that a warp takes at once.
template <int COUNT> struct Step {
  static constexpr int COLUMNS = COUNT;
  int first, in_tile;  // Its first column, within the item and within the tile.
  int live;            // No row of the warp sees past this many of them.
  bool is_masked;      // Some row may not see some column.
  Mask<TILE> mask;
};

// A warp's part of a sweep. Shared memory holds each warp's scratch and HELD_ROW_BYTES for each of
// its rows, which later stage its results; then STAGES tiles of TILE_BYTES, each with its mask.
template <int HELD_ROW_BYTES, int TILE_BYTES> struct Walker {
  static constexpr int STAGE_BYTES = TILE_BYTES + Mask<TILE>::BYTES;
  static constexpr int WARP_BYTES = WARP_ROWS * HELD_ROW_BYTES + Pairs<STEP>::SCRATCH_BYTES;
  static_assert(WARPS * WARP_BYTES + STAGES * STAGE_BYTES == SHARED_BYTES,
                "as the launcher has it");
  const Sweep &sweep;
  // Passing through a shuffle tells the compiler that the whole warp branches alike on this.
  const int number = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0);

  INLINE int first_row() const { return sweep.first_row + number * WARP_ROWS; }
  INLINE int rows_left() const { return sweep.geometry.rows - first_row(); }
  // A row past the last stands in for the last.
  INLINE int existing_row(int m) const {
    return min(first_row() + thread_row(m), sweep.geometry.rows - 1);
  }
  // Where that row lies in the item.
  INLINE int place(int m) const { return sweep.geometry.row_order().place(existing_row(m)); }
  INLINE u8 *held() const { return dynamic_shared<u8>() + number * WARP_BYTES; }
  INLINE u8 *scratch() const { return held() + WARP_ROWS * HELD_ROW_BYTES; }

  // The one place where scores are scaled and masked. Turns the dot products in `scores` into
  // weights. `slopes` are the gradients of the weights, or the tangents of the scores: each becomes
  // weight * (slope - centre). terms(m, n) are those of the pair's query. Hidden pairs are replaced
  // by 0 in both, whatever they hold.
  template <int N, class Terms>
  INLINE void weigh(Step<N> step, Pairs<N> &scores, Pairs<N> &slopes, Terms terms) const {
    UNROLL for (int n = 0; n < scores.THREAD_COLUMNS; n++) {
      UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
        const QueryTerms query = terms(m, n);
        scores.at(m, n) = power_of_two(fma(scores.at(m, n), sweep.scale, -query.pivot));
        slopes.at(m, n) = scores.at(m, n) * (slopes.at(m, n) - query.centre);
      }
    }
    if (!step.is_masked) return;
    UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
      const auto seen = step.mask.seen_by(sweep.geometry, first_row(), thread_row(m));
      UNROLL for (int n = 0; n < scores.THREAD_COLUMNS; n++) {
        if (!seen.has(step.first, scores.thread_column(n))) scores.at(m, n) = slopes.at(m, n) = 0;
      }
    }
  }

  // Walks the block's columns `laps` times. Columns that no row of the block sees are never loaded.
  //
  //   load_rows()                     starts loading the warp's rows, if it has any
  //   hold_rows()                     follows once they are there
  //   load(stage, lap, first, count)  starts loading a tile, with zeros past `count` columns
  //   absorb(stage, step)             takes in some of a tile's columns
  template <class LoadRows, class HoldRows, class Load, class Absorb>
  INLINE void walk(int laps, LoadRows load_rows, HoldRows hold_rows, Load load,
                   Absorb absorb) const {
    if (laps == 0 || sweep.block_sees.is_empty()) return;
    struct Position {
      int lap, first;
    } now{0, sweep.block_sees.begin};
    auto next = [&] {
      const bool lap_goes_on = now.first + TILE < sweep.block_sees.end;
      return lap_goes_on ? Position{now.lap, now.first + TILE}
                         : Position{now.lap + 1, sweep.block_sees.begin};
    };
    auto stage = [&](int i) { return dynamic_shared<u8>() + WARPS * WARP_BYTES + i * STAGE_BYTES; };
    auto load_stage = [&](int i, Position at) {
      load(stage(i), at.lap, at.first, sweep.block_sees.end - at.first);
      Mask<TILE>{stage(i) + TILE_BYTES}.fill(sweep.geometry, at.first);
    };
    load_stage(0, now);
    if (rows_left() > 0) load_rows();
    await_copies();
    __syncthreads();
    if (rows_left() > 0) hold_rows();
    for (int current = 0;; current ^= STAGES - 1) {
      if (STAGES == 2 && next().lap < laps) load_stage(current ^ 1, next());
      absorb_tile(stage(current), now.first, absorb);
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
  INLINE void write(const Sums<SIZE> &sums, T *out, i64 start, int heads, Finish finish) const {
    T *item = out + (start * heads + sweep.head) * SIZE;
    auto row_at = [&, first = first_row(), order = sweep.geometry.row_order()](int row) {
      return item + i64(order.place(first + row)) * heads * SIZE;
    };
    sums.write(rows_left(), held(), row_at, finish);
  }

 private:
  template <class Absorb> INLINE void absorb_tile(u8 *stage, int first, Absorb absorb) const {
    const Range any = sweep.geometry.seen_by_any(first_row());
    const Range all = sweep.geometry.seen_by_all(first_row());
    const Mask<TILE> mask{stage + TILE_BYTES};
    const int end = any.is_empty() ? 0 : min(any.end - first, TILE);
    _Pragma("unroll 1")
    for (int i = max(any.begin - first, 0) / GRAIN * GRAIN; i < end;) {
      if (STEP > GRAIN && i + STEP <= TILE && all.covers(first + i, STEP)) {
        absorb(stage, Step<STEP>{first + i, i, STEP, false, mask});
        i += STEP;
      } else {
        const bool is_masked = !all.covers(first + i, GRAIN);
        absorb(stage, Step<GRAIN>{first + i, i, min(end - i, GRAIN), is_masked, mask});
        i += GRAIN;
      }
    }
  }
};

// The sum over the LANES threads that share a row, for each of them.
template <int LANES> INLINE R row_total(R part) {
  UNROLL for (int distance = 1; distance < LANES; distance *= 2) part += exchange(part, distance);
  return part;
}
