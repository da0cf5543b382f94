// Builds the map of a mask, as mask_map.cuh lays it out. A warp reads one square and writes its
// word. So the mask is read once, 16 bytes at a time, however many heads share it.
//
// The mask is contiguous, and has `entries` rows. Each is one byte, or one for each head.
//
// Macros: THREADS.
#include "attention/mask_map.cuh"
#include "common/search.cuh"

constexpr int CHUNK = 16;  // Bytes.
constexpr u32 SHOWS = 1, HIDES = 1 << HIDES_SHIFT, ALL_CELLS = 0xffff;
constexpr u32 LOW_BITS = 0x01010101, TOP_BITS = 0x80808080;  // Of each byte.
constexpr int ROWS_AT_ONCE = WARP / 4;  // Four lanes share a row, and each has one column of cells.

// One lane's findings about the four cells of its column.
struct CellColumn {
  const u8 *begin, *end;              // Of the whole mask.
  u32 trues[4] = {}, falses[4] = {};  // Not 0 once the cell has such an entry.

  // Takes in a row of `count` bytes in each of the first `cells` cells. The first row starts at
  // `first`, and each other CELL rows of the mask further on, which is `pitch` bytes.
  //
  // A row may start anywhere. So this reads aligned chunks, and ignores their other bytes. The
  // pitch is a multiple of a chunk, so those are the same bytes in every cell.
  INLINE void add_rows(const u8 *first, i64 pitch, int cells, int count) {
    if (cells <= 0 || count <= 0) return;
    NO_UNROLL for (int at = -int(u64(first) % CHUNK); at < count; at += CHUNK) {
      const u32 wanted = (1u << min(count - at, CHUNK)) - 1 & ~0u << max(-at, 0);
      const u8 *chunk = first + at;
      if (chunk < begin || chunk + (cells - 1) * pitch + CHUNK > end) {
        add_byte_by_byte(chunk, pitch, cells, wanted);
        continue;
      }
      // Past the last query this reads an earlier row again. That fills all four cells of a mask of
      // keys. In any other mask it can only make a cell seem partly hidden, which is always safe.
      Pack<u32, 4> bytes[4];
      UNROLL for (int i = 0; i < 4; i++) {
        bytes[i] = load<4>(reinterpret_cast<const u32 *>(chunk + min(i, cells - 1) * pitch));
      }
      UNROLL for (int j = 0; j < 4; j++) {
        // The first product spreads four bits over four bytes.
        const u32 own = ((wanted >> 4 * j & 15) * 0x00204081 & LOW_BITS) * 0xff;
        UNROLL for (int i = 0; i < 4; i++) {
          const u32 four = bytes[i].at[j], filled = four | ~own;
          trues[i] |= four & own;
          // Subtracting 1 sets a top bit that was clear only where some byte is 0.
          falses[i] |= (filled - LOW_BITS) & ~filled & TOP_BITS;
        }
      }
    }
  }

  // As if it were the first column of its square.
  INLINE u32 bits() const {
    u32 word = 0;
    UNROLL for (int i = 0; i < 4; i++) {
      word |= (trues[i] ? SHOWS << i : 0) | (falses[i] ? HIDES << i : 0);
    }
    return word;
  }

 private:
  // For chunks that may reach past an end of the mask.
  INLINE void add_byte_by_byte(const u8 *chunk, i64 pitch, int cells, u32 wanted) {
    NO_UNROLL for (; wanted; wanted >>= 1, chunk++) {
      if (wanted % 2 == 0) continue;
      UNROLL for (int i = 0; i < 4; i++) {
        const u8 entry = chunk[min(i, cells - 1) * pitch];
        trues[i] |= entry, falses[i] |= !entry;
      }
    }
  }
};

// Whether the band hides the whole square that starts at this query and key.
INLINE bool is_outside_band(const AttentionParams &params, int queries, int keys, int query,
                            int key) {
  const i64 ahead = key - query - (params.top_left ? 0 : keys - queries);
  return (params.left >= 0 && -ahead - SQUARE >= params.left) ||
         (params.right >= 0 && ahead - SQUARE >= params.right);
}

// Without the second bound, ptxas would rather spill on sm_120 than lose a resident block.
extern "C" __global__ void __launch_bounds__(THREADS, 6)
attention_mask_map(u32 *map, i64 entries, AttentionParams params) {
  const PerPair &mask = params.scoring.mask;
  const int lane = threadIdx.x % WARP, width = mask.row_stride;
  const i64 number = i64(blockIdx.x) * (THREADS / WARP) + threadIdx.x / WARP;
  auto first_word = [&](i64 item) { return first_map_word(params, item); };
  const i64 item = mask.starts ? last_item_up_to<WARP>(number, params.items - 1, first_word) : 0;
  const i64 start = mask.starts ? __ldg(mask.starts + item) : 0, own = number - first_word(item);
  const i64 *q_offsets = params.q_offsets + item;
  const int queries = mask.by_query ? __ldg(q_offsets + 1) - __ldg(q_offsets) : 1;
  // Paged items of different lengths may share a mask of keys.
  const int keys = mask.starts || mask.by_query ? __ldg(params.k_lengths + item) : entries;
  const int down = squares_along(queries), across = squares_along(keys);
  if (!has_map(keys) || own < 0 || own >= i64(down) * across) return;

  const int row = own / across, column = own - i64(row) * across;
  u32 word = HIDES * ALL_CELLS;
  if (!mask.by_query || !is_outside_band(params, queries, keys, row * SQUARE, column * SQUARE)) {
    const int key = column * SQUARE + lane % 4 * CELL;
    CellColumn found{mask.values, mask.values + entries * width};
    NO_UNROLL for (int in_cell = lane / 4; in_cell < CELL; in_cell += ROWS_AT_ONCE) {
      const int query = row * SQUARE + in_cell, cells = min((queries - query + CELL - 1) / CELL, 4);
      found.add_rows(mask.values + (start + i64(query) * keys + key) * width,
                     i64(CELL) * keys * width, cells, min(keys - key, CELL) * width);
    }
    word = found.bits() << lane % 4 * 4;
    UNROLL for (int distance = 1; distance < WARP; distance *= 2) {
      word |= shuffle_xor(word, distance);
    }
  }
  const int mirrored_bit = lane / HIDES_SHIFT * HIDES_SHIFT + lane % 4 * 4 + lane / 4 % 4;
  const u32 transposed = __ballot_sync(ALL_LANES, word >> mirrored_bit & 1);
  if (lane > 0) return;
  map[number] = word;
  params.scoring.mask_maps[1][number - own + i64(column) * down + row] = transposed;
}
