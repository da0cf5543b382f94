// The layout of a mask's *map*, which says where the mask hides everything and where nothing. It
// serves as FlexAttention's BlockMask does. mask_map/ builds it, and skipping.cuh reads it.
//
// An item's pairs are cut into *cells* of 16 x 16, and a word describes a square of 4 x 4 cells.
// Bit `4 * column + row` says that a cell shows some pair in some head. The bit that is HIDES_SHIFT
// higher says that it hides some. An item's words are in C order, and a mask of keys has only one
// row of them. There are two copies: one whose rows are queries, and its transpose.
//
// A cell that both shows and hides is *mixed*. If all heads share the mask, a mixed cell may also
// leave its CellBits, so that a thread needs one load for all of its pairs there.
#include "attention/params.cuh"

constexpr int CELL = 16, SQUARE = 4 * CELL, HIDES_SHIFT = 16;
constexpr u32 TOP_ROW_OF_CELLS = 0x11111111;

// An item of so few keys has nothing to gain.
INLINE bool has_map(int keys) { return keys > SQUARE; }
INLINE int squares_along(int length) { return (length + SQUARE - 1) / SQUARE; }

// Where an item's words start. As in `BlockNumbers`, this leaves every item enough of them, and
// their total follows from the totals of the batch. Items that share a mask share its map. The same
// rule numbers parts of other widths.
template <int WIDTH = SQUARE> INLINE i64 first_map_word(const AttentionParams &params, i64 item) {
  const PerPair &mask = params.scoring.mask;
  if (!mask.starts) return 0;
  const u64 start = __ldg(mask.starts + item);
  if (!mask.by_query) return start / WIDTH + item;
  const u64 queries = __ldg(params.q_offsets + item), keys = __ldg(params.k_offsets + item);
  return start / (SQUARE * WIDTH) + queries / SQUARE + keys / WIDTH + item;
}

// An item's CellBits are in C order, in whole squares. A mask of keys has only one row of them.
struct MixedCells {
  CellBits *first;  // Null if there are none.
  u32 pitch;

  INLINE static MixedCells of(const Scoring &scoring, i64 first_word, int keys) {
    if (!scoring.mask_bits) return {};
    if (!scoring.mask.by_query) return {scoring.mask_bits + 4 * first_word, 0};
    return {scoring.mask_bits + 16 * first_word, 4u * squares_along(keys)};
  }
  INLINE explicit operator bool() const { return first; }
  INLINE u32 *at(u32 query, u32 key) const {
    return first[u64(query / CELL) * pitch + key / CELL].at;
  }
};
