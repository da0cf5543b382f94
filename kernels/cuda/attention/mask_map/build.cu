// Builds the map of a mask, as mask_map.cuh lays it out. So the mask is read once, 16 bytes at a
// time, however many heads share it. A block takes a *strip* of squares that lie side by side, and
// has a warp for each row of cells.
//
// The mask is contiguous, and has `entries` rows. Each is one byte, or one for each head.
//
// Macros: THREADS.
#include "attention/mask_map.cuh"
#include "common/search.cuh"

constexpr int CHUNK = 16;  // Bytes.
// A row may start anywhere, so its 28 cells meet 29 aligned chunks. Each lane loads one.
constexpr int STRIP_SQUARES = 7, STRIP = STRIP_SQUARES * SQUARE;
constexpr int ROWS_AT_ONCE = CELL / 2;

// Bit i says that byte i is not 0.
INLINE u32 true_bytes(Pack<u32, 4> chunk) {
  constexpr u32 LOW_BITS = 0x7f7f7f7f;
  UNROLL for (u32 &four : chunk.at) four = ((four & LOW_BITS) + LOW_BITS | four) & ~LOW_BITS;
  // The product gathers the eight flags in its top byte.
  auto eight = [&](int i) { return (chunk.at[i] >> 4 | chunk.at[i + 1]) * 0x00204081; };
  return __byte_perm(eight(0), eight(2), 0x73) & 0xffff;
}

// The mask's first and last chunk may reach past its memory. Copies stand in for them.
struct Ends {
  const u8 *first, *last;
  Pack<u8, CHUNK> copies[2];

  INLINE static const u8 *chunk_of(const u8 *byte) {
    return reinterpret_cast<const u8 *>(u64(byte) & -CHUNK);
  }
  // One whole warp calls this.
  INLINE void copy(const u8 *begin, const u8 *end) {
    const int lane = threadIdx.x;
    const u8 *from = chunk_of(lane < CHUNK ? begin : end - 1) + lane % CHUNK;
    copies[lane / CHUNK].at[lane % CHUNK] = from >= begin && from < end ? __ldg(from) : 0;
    if (lane == 0) first = chunk_of(begin), last = chunk_of(end - 1);
  }
  INLINE const u8 *readable(const u8 *chunk) const {
    return chunk == first ? copies[0].at : chunk == last ? copies[1].at : chunk;
  }
};
__shared__ Ends ends;

// One lane's findings about its 16 bytes in each row of a cell. With one byte for each pair, that
// is the whole cell.
struct Findings {
  const int offset;  // Within a row. Spare lanes load its last chunk again.
  const u32 wanted;  // A bit for each of the lane's bytes that lies in the row.
  u32 trues = 0, falses = 0;
  CellBits bits = {};

  INLINE Findings(int lane, int length)
      : offset(min(lane * CHUNK, length - 1)),
        wanted((1u << min(max(length - lane * CHUNK, 0), CHUNK)) - 1) {}

  // Takes in ROWS rows of the cell's upper or lower half. The whole warp must call this. Past
  // `count` rows it reads the last again.
  template <int ROWS> INLINE void add(const u8 *first, i64 pitch, int count, int half) {
    const u8 *chunks[ROWS];
    u32 skews[ROWS];
    UNROLL for (int i = 0; i < ROWS; i++) {
      if (i > 0 && i < count) first += pitch;
      chunks[i] = Ends::chunk_of(first + offset), skews[i] = u64(first) % CHUNK;
    }
    if (__any_sync(ALL_LANES, chunks[0] == ends.first || chunks[ROWS - 1] == ends.last)) {
      UNROLL for (const u8 *&chunk : chunks) chunk = ends.readable(chunk);
    }
    Pack<u32, 4> loaded[ROWS];
    u32 any = 0;
    UNROLL for (int i = 0; i < ROWS; i++) {
      loaded[i] = load<4>(reinterpret_cast<const u32 *>(chunks[i]));
      UNROLL for (u32 four : loaded[i].at) any |= four;
    }
    if (!__any_sync(ALL_LANES, any)) {  // Most of a sparse mask ends here.
      falses = wanted;
      return;
    }
    UNROLL for (int i = 0; i < ROWS; i++) {
      const u32 own = true_bytes(loaded[i]), next = __shfl_down_sync(ALL_LANES, own, 1);
      const u32 row = (own | next << CHUNK) >> skews[i] & wanted;
      trues |= row, falses |= row ^ wanted;
      bits.at[i] |= row << half * CELL;
    }
  }
};

// Without the second bound, ptxas would rather spill on sm_120 than lose a resident block.
extern "C" __global__ void __launch_bounds__(THREADS, 4)
attention_mask_map(u32 *map, i64 entries, AttentionParams params) {
  __shared__ u32 words[STRIP_SQUARES];
  __shared__ struct {
    i64 first_word, start;
    int queries, keys, row, column;  // The last two are those of the strip's first square.
    int begin, end;                  // Its keys, but for squares that the band hides.
  } strip;
  const PerPair &mask = params.scoring.mask;
  const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, width = mask.row_stride;
  if (warp == 0) {
    ends.copy(mask.values, mask.values + entries * width);
    auto first_strip = [&](i64 item) { return first_map_word<STRIP>(params, item); };
    const i64 item =
        mask.starts ? last_item_up_to<WARP>(blockIdx.x, params.items - 1, first_strip) : 0;
    const i64 *q_offsets = params.q_offsets + item;
    const int queries = mask.by_query ? __ldg(q_offsets + 1) - __ldg(q_offsets) : 1;
    // Paged items of different lengths may share a mask of keys.
    const int keys = mask.starts || mask.by_query ? __ldg(params.k_lengths + item) : entries;
    const u32 own = blockIdx.x - first_strip(item), across = max((keys + STRIP - 1) / STRIP, 1);
    const int row = min(own / across, u32(squares_along(queries))), column = own % across;
    int begin = column * STRIP, end = min(begin + STRIP, keys);
    if (mask.by_query) {
      const int position = row * SQUARE + (params.top_left ? 0 : keys - queries);
      if (params.left >= 0) begin = max(begin, position - params.left & -SQUARE);
      if (params.right >= 0) end = min(end, position + params.right + 2 * SQUARE - 1 & -SQUARE);
    }
    if (lane < STRIP_SQUARES) words[lane] = 0;
    if (lane == 0) {
      strip = {first_map_word(params, item), mask.starts ? __ldg(mask.starts + item) : 0,
               queries, keys, row, column * STRIP_SQUARES, begin, end};
    }
  }
  __syncthreads();
  const int keys = strip.keys, down = squares_along(strip.queries), across = squares_along(keys);
  if (!has_map(keys) || strip.row >= down) return;

  const int query = strip.row * SQUARE + warp * CELL, rows = min(strip.queries - query, CELL);
  const int length = rows > 0 ? max(strip.end - strip.begin, 0) * width : 0;
  const i64 pitch = i64(keys) * width;
  const u8 *first = mask.values + (strip.start + strip.begin) * width + query * pitch;
  NO_UNROLL for (int at = 0; at < length; at += STRIP) {
    Findings found(lane, min(length - at, STRIP));
    if (rows == 1) {
      found.add<1>(first + at, 0, 1, 0);
      UNROLL for (u32 &two_rows : found.bits.at) two_rows = found.trues * 0x10001;
    } else {
      NO_UNROLL for (int half = 0; half * ROWS_AT_ONCE < rows; half++) {
        const int row = half * ROWS_AT_ONCE;
        found.add<ROWS_AT_ONCE>(first + at + row * pitch, pitch, rows - row, half);
      }
    }
    if (!found.wanted) continue;
    const u32 column = u32(strip.begin) / CELL + (u32(at) / CHUNK + lane) / width;
    // A mask of keys is the same in all four rows of cells.
    const u32 cell = (mask.by_query ? 1 << warp : 15) << column % 4 * 4;
    atomicOr(&words[column / 4 - strip.column],
             (found.trues ? cell : 0) | (found.falses ? cell << HIDES_SHIFT : 0));
    if (params.scoring.mask_bits && found.trues && found.falses) {
      const MixedCells mixed = MixedCells::of(params.scoring, strip.first_word, keys);
      store(mixed.at(query, column * CELL), found.bits);
    }
  }
  __syncthreads();

  const int column = strip.column + threadIdx.x;
  if (threadIdx.x >= STRIP_SQUARES || column >= across) return;
  // Transposes both sets of 4 x 4 bits, by swapping within squares of 2 x 2 and then among them.
  auto swapped = [](u32 word, u32 bits, int distance) {
    const u32 differ = (word ^ word >> distance) & bits;
    return word ^ differ ^ differ << distance;
  };
  const u32 word = words[threadIdx.x];
  map[strip.first_word + i64(strip.row) * across + column] = word;
  params.scoring.mask_maps[1][strip.first_word + i64(column) * down + strip.row] =
      swapped(swapped(word, 0x0a0a0a0a, 3), 0x00cc00cc, 6);
}
