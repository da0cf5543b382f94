// The second step of split-K: adds up the partial sums of the groups whose k was split.
//
// Lay all groups' k end to end, with a *mark* at each multiple of a split's length. A mark gets one
// block for each tile of a result. A group has about as many marks as splits, and their blocks
// divide its result. So a block reads about one tile's worth of sums, however many the splits.
//
// Macros: T, THREADS, K_RAGGED.
#include "matmul/matrices.cuh"
#include "common/search.cuh"

constexpr u32 NARROWEST = 8;  // Neighbouring sums that a block reads: at least a sector.
constexpr int AT_ONCE = 4;    // A thread loads this many elements of this many splits at once.

// One block's elements of a group's result. The launcher limits the splits, so 32 bits can
// index a group's partial sums.
struct Share {
  i64 first_slot, out;
  u32 splits, begin, end;
};

// The whole warp must call this.
INLINE Share find_share(Side<K_RAGGED> k, Lines<true, false> out, i64 groups, u32 tiles, u32 size,
                        int split_bits) {
  auto splits_in = [&](i64 length) { return u32(((length - 1) >> split_bits) + 1); };
  const i64 mark = i64(blockIdx.x / tiles) << split_bits;
  const i64 group = last_item_up_to<WARP>(mark, groups - 1, [&](i64 g) { return i64(k.start(g)); });
  const u64 start = k.start(group), depth = k.of(group);
  const u32 first_block = splits_in(start) * tiles;
  const u32 blocks = splits_in(start + depth) * tiles - first_block;
  const u32 count = ((size + blocks - 1) / blocks + NARROWEST - 1) / NARROWEST * NARROWEST;
  const u32 begin = (blockIdx.x - first_block) * count;
  return {i64(start >> (split_bits - 1)), out.start(group) * out.start_stride, splits_in(depth),
          begin, min(begin + count, size)};
}

extern "C" __global__ void __launch_bounds__(THREADS)
split_k_reduce(T *out, const Sum *partials, const i64 *out_starts,
               i64 out_start_stride, i64 out_head_stride, i64 out_line_stride, i64 out_step,
               i64 m, const i64 *k_offsets, i64 k, i64 n, i64 groups, i64 heads, i64 tiles,
               i64 split_bits) {
  __shared__ Share found;
  __shared__ Sum of_thread[THREADS];
  const u32 size = heads * m * n;
  if (threadIdx.x < WARP) {
    const Share share =
        find_share({k_offsets, k}, {out_starts, out_start_stride}, groups, tiles, size, split_bits);
    if (threadIdx.x == 0) found = share;
  }
  __syncthreads();
  const Share share = found;
  if (share.splits < 2 || share.begin >= share.end) return;

  // Where the share is narrower than the block, several teams of threads divide the splits.
  const u32 width = min(1u << (32 - __clz(share.end - share.begin - 1)), u32(THREADS));
  const u32 teams = THREADS / width, team = threadIdx.x / width;
  const Sum *slots = partials + share.first_slot * size;
  for (u32 base = share.begin; base < share.end; base += AT_ONCE * THREADS) {
    const u32 first = base + threadIdx.x % width;
    Sum totals[AT_ONCE] = {};
    NO_UNROLL for (u32 split = team; split < share.splits; split += AT_ONCE * teams) {
      Sum terms[AT_ONCE * AT_ONCE];
      UNROLL for (int i = 0; i < AT_ONCE * AT_ONCE; i++) {
        const u32 slot = split + i / AT_ONCE * teams, element = first + i % AT_ONCE * THREADS;
        const bool exists = slot < share.splits && element < share.end;
        terms[i] = exists ? __ldg(slots + (slot * size + element)) : 0;
      }
      UNROLL for (int i = 0; i < AT_ONCE * AT_ONCE; i++) totals[i % AT_ONCE] += terms[i];
    }
    if (teams > 1) {  // Then this is the only round, and a thread has one element.
      of_thread[threadIdx.x] = totals[0];
      __syncthreads();
      if (team > 0) return;
      for (u32 i = threadIdx.x + width; i < THREADS; i += width) totals[0] += of_thread[i];
    }
    UNROLL for (int i = 0; i < AT_ONCE; i++) {
      const u32 element = first + i * THREADS;
      if (element >= share.end) break;
      const u32 line = element / u32(n), head = line / u32(m);
      const i64 within = line % u32(m) * out_line_stride + element % u32(n) * out_step;
      out[share.out + head * out_head_stride + within] = narrow<T>(totals[i]);
    }
  }
}
