// What a block asks of the mask's map. It never loads a tile that is hidden from all of its rows. A
// warp leaves out each 16 columns that are hidden from its own, and reads the mask only for those
// that are partly hidden.
//
// Each 16 columns lie where they would without a map. Without one, every answer is "partly hidden".
//
// Macros: SCORED, DECODE, TENSOR_CORES, WARP_ROWS, TILE.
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
  // Leaves out the first columns, so that the next are numbered from 0.
  INLINE void skip(u32 columns) { shown >>= columns / CELL * 4, hidden >>= columns / CELL * 4; }
  // Forgets what is shown in each 16 columns that have none of these, which must meet the tile.
  INLINE void keep(Range columns) {
    const int first = max(columns.begin, 0) / CELL * CELL;
    shown &= bits(first, min(columns.end, TILE) - first);
  }
  // From the first 16 columns that show anything to the last.
  INLINE Range shown_columns() const {
    const u32 own = shown & bits(0, TILE);
    return {(__ffs(own) - 1) / 4 * CELL, min((WARP + 3 - __clz(own)) / 4 * CELL, TILE)};
  }
  // Every cell of these rows is partly hidden.
  INLINE bool is_mixed(u32 rows) const { return !(rows & bits(0, TILE) & ~(shown & hidden)); }

 private:
  INLINE static u32 bits(u32 first, u32 count) {
    return (1u << (count + CELL - 1) / CELL * 4) - 1 << first / CELL * 4;
  }
};

constexpr bool READS_CELL_BITS = SCORED && TENSOR_CORES && !DECODE;

struct BlockMask {
  static_assert(!SCORED || (SQUARE % BLOCK_ROWS == 0 && CELL % WARP_ROWS == 0 && TILE <= SQUARE),
                "a block's rows lie in one square, a warp's in one cell, and a tile meets two");
  const u32 *words;  // The row of them that holds the block's rows. Null if no map helps.
  u32 last_word;
  u32 block_cells;  // The bits of the block's rows.
  bool has_gaps;    // Some hidden tile lies between two that are not.
  MixedCells mixed;  // Only if a warp's rows in each 16 columns are one cell.

  // For the block whose rows, of `rows` in all, start at `first_row`. They are keys if TRANSPOSED.
  template <bool TRANSPOSED>
  INLINE void begin(const AttentionParams &params, i64 item, int rows, int columns, int first_row) {
    const u32 *map = params.scoring.mask_maps[TRANSPOSED];
    words = nullptr, has_gaps = false, mixed = {};
    const int keys = TRANSPOSED ? rows : columns;
    if (!map || !has_map(keys)) return;
    const bool by_query = params.scoring.mask.by_query;
    const bool by_row = TRANSPOSED || by_query, by_column = !TRANSPOSED || by_query;
    const u32 first = query_of(first_row), last = query_of(min(first_row + BLOCK_ROWS, rows) - 1);
    // GQA packing lets a block's queries start anywhere.
    if (DECODE && by_row && first / SQUARE != last / SQUARE) return;
    const int across = by_column ? squares_along(columns) : 1;
    const i64 first_word = first_map_word(params, item);
    words = map + first_word + i64(by_row ? first / SQUARE : 0) * across;
    if (READS_CELL_BITS) mixed = MixedCells::of(params.scoring, first_word, keys);
    last_word = across - 1, block_cells = by_row ? cells_of(first, last) : ~0u;
  }

  // For the warp whose rows start at `first_row`, and the tile that starts at column `first`.
  INLINE TileCells of_warp(int first_row, int first) const {
    if (!SCORED || !words) return {};
    return read(DECODE ? block_cells : TOP_ROW_OF_CELLS << u32(first_row) / CELL % 4, first);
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

  // Returns the block's columns without the hidden ones at either end, and notes what need not be
  // asked again for each tile. One whole warp calls this, after `begin`.
  //
  // An online softmax rounds by the tile. So for the same bits as without a map it KEEPS_TILES
  // where they are, and only whole ones go at the start.
  template <bool KEEPS_TILES> INLINE Range trim(Range columns) {
    if (!words) return columns;
    Range found{columns.end, columns.end};
    int tiles = 0;
    bool is_all_mixed = columns.size() >= TILE;
    _Pragma("unroll 2")
    for (int first = columns.begin; first < columns.end; first += WARP * TILE) {
      const int own = lane_tile(first);
      const TileCells cells = read(block_cells, own);
      is_all_mixed &= own + TILE > columns.end || cells.is_mixed(block_cells);
      const u32 shown = __ballot_sync(ALL_LANES, cells.shows_any() & (own < columns.end));
      if (!shown) continue;
      tiles += __popc(shown);
      const Range part = cells.shown_columns();
      const int begin = own + (KEEPS_TILES ? 0 : part.begin), end = own + part.end;
      found.begin = min(found.begin, __shfl_sync(ALL_LANES, begin, __ffs(shown) - 1));
      found.end = min(__shfl_sync(ALL_LANES, end, WARP - 1 - __clz(shown)), columns.end);
    }
    const bool has_bits = mixed && columns.begin % CELL == 0;
    const bool is_no_help = __all_sync(ALL_LANES, is_all_mixed) && !has_bits;
    __syncwarp();
    if (threadIdx.x % WARP == 0) {
      has_gaps = !is_no_help && tiles * TILE < found.size();
      if (is_no_help) words = nullptr;
      if (!has_bits) mixed = {};
    }
    return is_no_help ? columns : found;
  }

 private:
  INLINE static u32 cells_of(u32 first_row, u32 last_row) {
    return ((2 << last_row / CELL % 4) - (1 << first_row / CELL % 4)) * TOP_ROW_OF_CELLS;
  }

  // Past the last word this reads it again. The band hides those columns in any case.
  INLINE TileCells read(u32 rows, u32 first) const {
    const u32 left = __ldg(words + min(first / SQUARE, last_word));
    const u32 right = __ldg(words + min(first / SQUARE + 1, last_word));
    // Under a window a tile may start within a cell. Each 16 columns then meet the next one too.
    auto shift_of = [](u32 column) { return column / CELL * 4; };
    const u32 own = shift_of(first % SQUARE), next = shift_of(first % SQUARE + min(TILE, CELL) - 1);
    auto from_first = [&](u32 cells) { return (cells & rows) >> own | (cells & rows) >> next; };
    // These join the low halves of the two words, and the high halves.
    return {from_first(__byte_perm(left, right, 0x5410)),
            from_first(__byte_perm(left, right, 0x7632))};
  }

  INLINE static int lane_tile(int first) { return first + threadIdx.x % WARP * TILE; }
};

// Only if SCORED. One warp sets it, before the barrier that starts the block's work.
__shared__ BlockMask block_mask;
