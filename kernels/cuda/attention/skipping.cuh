// What a block asks of the mask's map. It never loads a tile that is hidden from all of its rows. A
// warp leaves out each 16 columns that are hidden from its own, and reads the mask only for those
// that are partly hidden.
//
// Tiles lie where they would without a map. Without one, every answer is "partly hidden".
//
// Macros: SCORED, DECODE, WARP_ROWS, TILE.
#include "attention/blocks.cuh"
#include "attention/mask_map.cuh"

// What the mask does to some rows in one tile. Each 16 of its columns have four bits in each set.
struct TileCells {
  u32 shown = ~0u, hidden = ~0u;

  // Both are about `count` columns of the tile, from `first` on.
  INLINE bool shows_any(int first = 0, int count = TILE) const {
    return shown & bits(first, count);
  }
  INLINE bool hides_any(int first = 0, int count = TILE) const {
    return hidden & bits(first, count);
  }
  // Every cell of these rows is partly hidden.
  INLINE bool is_mixed(u32 rows) const { return !(rows & bits(0, TILE) & ~(shown & hidden)); }

 private:
  INLINE static u32 bits(u32 first, int count) {
    return (1u << (count + CELL - 1) / CELL * 4) - 1 << first / CELL * 4;
  }
};

struct BlockMask {
  static_assert(!SCORED || (SQUARE % BLOCK_ROWS == 0 && CELL % WARP_ROWS == 0 && TILE <= SQUARE),
                "a block's rows lie in one square, a warp's in one cell, and a tile meets two");
  const u32 *words;  // The row of them that holds the block's rows. Null if no map helps.
  u32 last_word;
  u32 block_cells;  // The bits of the block's rows.
  bool has_gaps;    // Some hidden tile lies between two that are not.

  // For the block whose rows, of `rows` in all, start at `first_row`. They are keys if TRANSPOSED.
  template <bool TRANSPOSED>
  INLINE void begin(const AttentionParams &params, i64 item, int rows, int columns, int first_row) {
    const u32 *map = params.scoring.mask_maps[TRANSPOSED];
    words = nullptr, has_gaps = false;
    if (!map || !has_map(TRANSPOSED ? rows : columns)) return;
    const bool by_query = params.scoring.mask.by_query;
    const bool by_row = TRANSPOSED || by_query, by_column = !TRANSPOSED || by_query;
    const u32 first = query_of(first_row), last = query_of(min(first_row + BLOCK_ROWS, rows) - 1);
    // GQA packing lets a block's queries start anywhere.
    if (DECODE && by_row && first / SQUARE != last / SQUARE) return;
    const int across = by_column ? squares_along(columns) : 1;
    words = map + first_map_word(params, item) + i64(by_row ? first / SQUARE : 0) * across;
    last_word = across - 1, block_cells = by_row ? cells_of(first, last) : ~0u;
  }

  // For the warp whose rows start at `first_row`, and the tile that starts at column `first`.
  INLINE TileCells of_warp(int first_row, int first) const {
    if (!SCORED || !words) return {};
    return read(DECODE ? block_cells : cells_of(first_row, first_row), first);
  }

  // The first column of the next tile after that at `first` which shows the block anything, or any
  // column from `end` on. The whole warp must call this. Its lanes try a tile each.
  INLINE int next_tile(int first, int end) const {
    first += TILE;
    if (!SCORED || !has_gaps) return first;
    NO_UNROLL for (; first < end; first += WARP * TILE) {
      const int own = lane_tile(first);
      const u32 shown = __ballot_sync(ALL_LANES, read(block_cells, own).shows_any() & (own < end));
      if (shown) return first + (__ffs(shown) - 1) * TILE;
    }
    return first;
  }

  // Returns the block's columns without the hidden tiles at either end. It also notes what need not
  // be asked again for each tile. One whole warp calls this, after `begin`.
  INLINE Range trim(Range columns) {
    if (!words) return columns;
    Range found{columns.end, columns.end};
    int tiles = 0;
    bool is_all_mixed = true;
    _Pragma("unroll 2")
    for (int first = columns.begin; first < columns.end; first += WARP * TILE) {
      const int own = lane_tile(first);
      const TileCells cells = read(block_cells, own);
      is_all_mixed &= own + TILE > columns.end || cells.is_mixed(block_cells);
      const u32 shown = __ballot_sync(ALL_LANES, cells.shows_any() & (own < columns.end));
      if (!shown) continue;
      tiles += __popc(shown);
      found.begin = min(found.begin, first + (__ffs(shown) - 1) * TILE);
      found.end = min(first + (WARP - __clz(shown)) * TILE, columns.end);
    }
    is_all_mixed = __all_sync(ALL_LANES, is_all_mixed);
    __syncwarp();
    if (threadIdx.x % WARP == 0) {
      has_gaps = tiles * TILE < found.size();
      if (is_all_mixed && !has_gaps) words = nullptr;
    }
    return found;
  }

 private:
  INLINE static u32 cells_of(u32 first_row, u32 last_row) {
    return ((2 << last_row / CELL % 4) - (1 << first_row / CELL % 4)) * TOP_ROW_OF_CELLS;
  }

  // Past the last word this reads it again. The band hides those columns in any case.
  INLINE TileCells read(u32 rows, u32 first) const {
    const u32 left = __ldg(words + min(first / SQUARE, last_word));
    const u32 right = __ldg(words + min(first / SQUARE + 1, last_word));
    auto from_first = [&](u32 cells) {
      cells = (cells & rows) >> first / CELL % 4 * 4;
      // Under a window a tile may start within a cell. Each 16 columns then meet the next one too.
      return first % CELL + min(TILE, CELL) > CELL ? cells | cells >> 4 : cells;
    };
    // These join the low halves of the two words, and the high halves.
    return {from_first(__byte_perm(left, right, 0x5410)),
            from_first(__byte_perm(left, right, 0x7632))};
  }

  INLINE static int lane_tile(int first) { return first + threadIdx.x % WARP * TILE; }
};

// Only if SCORED. One warp sets it, before the barrier that starts the block's work.
__shared__ BlockMask block_mask;
