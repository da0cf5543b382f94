// Stream compaction: copies the rows that a mask keeps, in opaque units as in pad.cu.
//
// A *tile* is 16 bytes of the mask for each thread, and a *group* is GROUP tiles. Two kernels count
// the rows kept before each tile. The third does the copying, with up to PART units to a block.
//
// Macros: THREADS, BATCH, GROUP, ONE_WIDE, PART, UNIT_BYTES.
#include "copy/row_lookup.cuh"

typedef Bytes<UNIT_BYTES> Unit;
constexpr int CHUNK = 16, TILE = THREADS * CHUNK;

// Chunks are aligned in memory, so the first may start ahead of the mask.
struct Mask {
  const u8 *bytes;
  i64 rows;

  INLINE i64 first_row(i64 tile) const { return tile * TILE - i64(u64(bytes) % CHUNK); }

  INLINE bool holds(i64 first, int count) const { return first >= 0 && first + count <= rows; }

  // Bit i tells whether row `first + i` is kept. The chunk must lie within the mask.
  INLINE u32 inner_chunk(i64 first) const {
    const uint4 chunk = __ldg(reinterpret_cast<const uint4 *>(bytes + first));
    auto bits = [](u32 word) {
      const u32 top_bits = (word | (word & 0x7f7f7f7f) + 0x7f7f7f7f) & 0x80808080;
      return top_bits * 0x00204081 >> 28;  // Moves bits 7, 15, 23 and 31 side by side.
    };
    return bits(chunk.x) | bits(chunk.y) << 4 | bits(chunk.z) << 8 | bits(chunk.w) << 12;
  }

  INLINE u32 chunk(i64 first) const {
    if (holds(first, CHUNK)) return inner_chunk(first);
    u32 bits = 0;
    NO_UNROLL for (i64 row = max(first, i64(0)); row < min(first + CHUNK, rows); row++) {
      bits |= u32(__ldg(bytes + row) != 0) << (row - first);
    }
    return bits;
  }
};

template <class Count> INLINE Count warp_inclusive_sum(Count count) {
  UNROLL for (int distance = 1; distance < WARP; distance *= 2) {
    const Count earlier = __shfl_up_sync(ALL_LANES, count, distance);
    if (threadIdx.x % WARP >= distance) count += earlier;
  }
  return count;
}

template <class Count> struct Sums {
  Count ahead, total;  // Of the earlier threads' counts, and of the whole block's.
};

// A barrier must lie between two calls.
template <int WARPS, class Count> INLINE Sums<Count> block_exclusive_sum(Count count) {
  __shared__ Count of_warp[WARPS];
  const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  const Count in_warp = warp_inclusive_sum(count);
  if (lane == WARP - 1) of_warp[warp] = in_warp;
  __syncthreads();
  const Count own = lane < WARPS ? of_warp[lane] : 0, running = warp_inclusive_sum(own);
  return {__shfl_sync(ALL_LANES, running - own, warp) + in_warp - count,
          __shfl_sync(ALL_LANES, running, WARPS - 1)};
}

// The scratch memory: an entry for each group, then one for each tile of every group.
struct Counts {
  struct alignas(8) OfTile { int ahead_in_group, kept; };
  i64 *of_group;  // The rows that it keeps; after `scan_groups`, those kept ahead of it.
  OfTile *of_tile;

  INLINE Counts(i64 *scratch, i64 groups)
      : of_group(scratch), of_tile(reinterpret_cast<OfTile *>(scratch + groups)) {}
};

extern "C" __global__ void __launch_bounds__(GROUP * WARP, 1)
count_kept(i64 *scratch, const u8 *keep, i64 rows) {
  const Counts counts(scratch, gridDim.x);
  const Mask mask{keep, rows};
  const int lane = threadIdx.x % WARP;
  const i64 tile = i64(blockIdx.x) * GROUP + threadIdx.x / WARP, first = mask.first_row(tile);
  int kept = 0;
  if (mask.holds(first, TILE)) {
    UNROLL for (int at = 0; at < TILE; at += WARP * CHUNK) {
      kept += __popc(mask.inner_chunk(first + at + lane * CHUNK));
    }
  } else {
    NO_UNROLL for (int at = lane * CHUNK; at < TILE; at += WARP * CHUNK) {
      kept += __popc(mask.chunk(first + at));
    }
  }
  const auto sums = block_exclusive_sum<GROUP>(kept);
  const int through_tile = __shfl_sync(ALL_LANES, sums.ahead + kept, WARP - 1);
  if (lane == 0) counts.of_tile[tile] = {sums.ahead, through_tile - sums.ahead};
  if (threadIdx.x == 0) counts.of_group[blockIdx.x] = sums.total;
}

// One block is enough, as each round of its loop covers 2^26 rows.
extern "C" __global__ void __launch_bounds__(GROUP * WARP, 1)
scan_groups(i64 *scratch, i64 groups) {
  i64 *of_group = Counts(scratch, groups).of_group, earlier = 0;
  for (i64 first = 0; first < groups; first += GROUP * WARP) {
    const i64 group = first + threadIdx.x;
    const auto sums = block_exclusive_sum<GROUP>(group < groups ? of_group[group] : 0);
    if (group < groups) of_group[group] = earlier + sums.ahead;
    earlier += sums.total;
    __syncthreads();
  }
}

// A tile's kept rows are one run of `out`, which `parts` blocks share. Spare blocks return.
extern "C" __global__ void __launch_bounds__(THREADS, 768 / THREADS)
copy_kept(Unit *out, const Unit *values, const u8 *keep, i64 *scratch, i64 rows, i64 out_rows,
          i64 row_units, i64 groups, int parts) {
  __shared__ u16 kept_rows[TILE];
  const Counts counts(scratch, groups);
  const Mask mask{keep, rows};
  const u32 tile = blockIdx.x / u32(parts), part = blockIdx.x % u32(parts);
  const Counts::OfTile of_tile = counts.of_tile[tile];
  const i64 ahead = counts.of_group[tile / GROUP] + of_tile.ahead_in_group;
  const i64 start = i64(part) * PART;
  const i64 units_left = min(i64(of_tile.kept), out_rows - ahead) * row_units - start;
  if (units_left <= 0) return;

  const i64 first_row = mask.first_row(tile);
  const u32 bits = mask.chunk(first_row + threadIdx.x * CHUNK);
  u16 *next = kept_rows + block_exclusive_sum<THREADS / WARP>(__popc(bits)).ahead;
  UNROLL for (int i = 0; i < CHUNK; i++) {
    if (bits >> i & 1) *next++ = threadIdx.x * CHUNK + i;
  }
  __syncthreads();

  const RowLookup<PART, ONE_WIDE> lookup(start, row_units);
  const i64 origin = ahead * row_units + start;
  const int units = min(units_left, i64(PART));
  out += origin, values += first_row * row_units;
  // A warp takes a batch of neighbouring runs of 32 units, each of which is whole 32-byte sectors.
  const int first = threadIdx.x / WARP * WARP * BATCH + threadIdx.x % WARP - u32(origin) % WARP;
  NO_UNROLL for (int base = first; base < units; base += BATCH * THREADS) {
    // Units outside the part are clamped to its last, so that no branch comes between the loads.
    Unit batch[BATCH];
    UNROLL for (int i = 0; i < BATCH; i++) {
      const int unit = min(u32(base + i * WARP), u32(units - 1)), at = lookup.row_of(unit);
      const int row = kept_rows[int(lookup.first_row) + at];
      batch[i] = __ldg(values + (row * lookup.width + (unit - lookup.start_of(at))));
    }
    UNROLL for (int i = 0, unit = base; i < BATCH; i++, unit += WARP) {
      if (u32(unit) < u32(units)) out[unit] = batch[i];
    }
  }
}
