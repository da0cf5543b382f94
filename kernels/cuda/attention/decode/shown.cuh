// Under a mask with a map, decoding shares out only the keys that the mask shows.
//
// The keys that an item's window leaves are cut into *stretches* of SQUARE. `attention_list_shown`
// lists those that show any query a key, and only their tiles count as work in plan.cuh.
//
// Macros: SCORED, TILE.
#include "attention/task.cuh"

constexpr int TILES_IN_STRETCH = SQUARE / TILE;

// One item's list.
struct ShownKeys {
  int *firsts;  // The first key of each stretch.
  int count;    // Negative if the item has no list.

  INLINE explicit operator bool() const { return SCORED && count >= 0; }
  INLINE int tiles() const { return count * TILES_IN_STRETCH; }
  // The keys from tile `first` up to tile `end`, with the hidden ones between them.
  INLINE Range keys_of(int first, int end) const {
    auto key_of = [&](u32 i) { return firsts[i / TILES_IN_STRETCH] + i % TILES_IN_STRETCH * TILE; };
    return first < end ? Range{int(key_of(first)), int(key_of(end - 1)) + TILE} : Range{};
  }

  // Fills the list from the first row of the item's map. The whole warp must call this.
  INLINE void fill(const u32 *words, Range seen) {
    constexpr int AT_ONCE = 8;
    const int lane = threadIdx.x % WARP;
    count = 0;
    NO_UNROLL for (int begin = seen.begin; begin < seen.end; begin += AT_ONCE * WARP * SQUARE) {
      auto first_key = [&](int i) { return begin + (i * WARP + lane) * SQUARE; };
      auto word_of = [&](int key) { return __ldg(words + u32(min(key, seen.end - 1)) / SQUARE); };
      u32 cells[AT_ONCE];  // Under a window a stretch meets two squares.
      UNROLL for (int i = 0; i < AT_ONCE; i++) {
        cells[i] = word_of(first_key(i)) | word_of(first_key(i) + SQUARE - 1);
      }
      UNROLL for (int i = 0; i < AT_ONCE; i++) {
        const bool shows = cells[i] << HIDES_SHIFT && first_key(i) < seen.end;
        const u32 lanes = __ballot_sync(ALL_LANES, shows);
        if (shows) firsts[count + __popc(lanes & (1u << lane) - 1)] = first_key(i);
        count += __popc(lanes);
      }
    }
  }
};

// The lists of all items. Each has as many places as the item's map has words.
struct ShownLists {
  int *counts;  // (items), and then the lists. Null if the call has none.

  INLINE explicit operator bool() const { return SCORED && counts; }
  INLINE int *firsts(const AttentionParams &params, i64 item) const {
    const Scoring &scoring = params.scoring;
    // Items that share a map may differ in their lengths.
    const i64 words = scoring.mask_maps[1] - scoring.mask_maps[0];
    return counts + params.items +
           (scoring.mask.starts ? first_map_word(params, item) : item * words);
  }
  INLINE ShownKeys of(const AttentionParams &params, i64 item) const {
    return *this ? ShownKeys{firsts(params, item), counts[item]} : ShownKeys{nullptr, -1};
  }
};
