// Adding up the partial sums of the groups whose k was cut into pieces.
//
// Lay all groups' k end to end, and put a *mark* at each multiple of the length of a piece. A group
// has about as many marks as pieces, and the blocks of its marks divide its result between them. So
// each has about SLICE numbers to read, be there two pieces or thousands.
//
// Defines: T, K_RAGGED, THREADS, SLICE.
#include "matrices.cuh"
#include "search.cuh"

constexpr int NARROWEST = 8;  // Neighbouring sums that a block reads: at least a sector.
constexpr int IN_FLIGHT = 8;

INLINE Sum add_up(const Sum *from, i64 stride, int count) {
  Sum total = 0;
  _Pragma("unroll 1")
  for (; count > 0; count -= IN_FLIGHT, from += IN_FLIGHT * stride) {
    Sum batch[IN_FLIGHT];
    UNROLL for (int i = 0; i < IN_FLIGHT; i++) batch[i] = i < count ? from[i * stride] : 0;
    UNROLL for (Sum term : batch) total += term;
  }
  return total;
}

extern "C" __global__ void __launch_bounds__(THREADS)
join_pieces(T *out, const Sum *partials, const i64 *out_starts,
            i64 out_start_stride, i64 out_head_stride, i64 out_line_stride, i64 out_step,
            i64 m, const i64 *k_offsets, i64 k, i64 n, i64 groups, i64 heads, i64 piece_bits) {
  const Side<K_RAGGED> side{k_offsets, k};
  const Lines<true, false> lines{out_starts, out_start_stride, out_head_stride, out_line_stride,
                                 out_step};
  // A result that is cut has few tiles, so 32 bits count its elements.
  const u32 size = heads * m * n, slices = (size + SLICE - 1) / SLICE, mark = blockIdx.x / slices;
  const i64 group = last_item_up_to<WARP>(i64(mark) << piece_bits, groups - 1,
                                          [&](i64 g) { return i64(side.start(g)); });
  auto pieces_in = [&](u64 length) { return u32((length + (1ULL << piece_bits) - 1) >> piece_bits); };
  const u64 start = side.start(group), depth = side.of(group);
  const u32 pieces = pieces_in(depth);
  if (pieces < 2) return;
  const u32 first_mark = pieces_in(start), blocks = (pieces_in(start + depth) - first_mark) * slices;
  const u32 share = ((size + blocks - 1) / blocks + NARROWEST - 1) / NARROWEST * NARROWEST;
  const u32 begin = (blockIdx.x - first_mark * slices) * share, end = min(begin + share, size);

  // Where the share is narrower than the block, several teams of threads divide the pieces.
  const u32 width = min(1u << (32 - __clz(share - 1)), u32(THREADS)), teams = THREADS / width;
  const u32 team = threadIdx.x / width;
  const Sum *slots = partials + ((start >> (piece_bits - 1)) + team) * size;
  __shared__ Sum totals[THREADS];
  for (u32 base = begin; base < end; base += THREADS) {
    const u32 element = base + threadIdx.x % width;
    const int count = element < end ? (pieces + teams - 1 - team) / teams : 0;
    Sum total = add_up(slots + element, i64(teams) * size, count);
    if (teams > 1) {  // Then this is the only round.
      totals[threadIdx.x] = total;
      __syncthreads();
      for (u32 other = 1; team == 0 && other < teams; other++) {
        total += totals[other * width + threadIdx.x];
      }
    }
    if (team == 0 && element < end) {
      const u32 line = element / u32(n), column = element % u32(n);
      out[lines.at(group, line / u32(m), line % u32(m), column, m, n).offset] = narrow<T>(total);
    }
  }
}
