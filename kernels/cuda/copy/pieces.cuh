// Finds this block's span and the piece of any row in it, with no launch beforehand.
// Macros: THREADS, SPAN.
#define OVERHANG 0
#include "common/merge_path.cuh"

struct Pieces {
  Span span;
  int rows, count;
  // A *run* is 32 rows from a multiple of 32 on, so a warp that takes one writes whole sectors.
  int lead;  // The rows of the first run that lie ahead of the span.
  const u16 *bounds, *piece_of_run;  // The piece of each run's first row.

  // The whole block must call this, once.
  INLINE Pieces(MergePath path, i64 items) {
    __shared__ Coord coords[2];
    __shared__ u16 shared_bounds[SPAN + 2], first_pieces[SPAN / WARP + 3];
    bounds = shared_bounds, piece_of_run = first_pieces;
    if (threadIdx.x < WARP) {
      const int end = threadIdx.x / (WARP / 2);
      const Coord coord = path.search(i64(blockIdx.x) + end, items);
      if (threadIdx.x % (WARP / 2) == 0) coords[end] = coord;
    }
    __syncthreads();
    span = {coords[0], coords[1]};
    path.load_bounds(span, shared_bounds);
    __syncthreads();
    rows = span.rows(), count = span.pieces(), lead = span.first.row % WARP;
    for (int run = threadIdx.x; run * WARP < lead + rows + WARP; run += THREADS) {
      first_pieces[run] = search(run * WARP - lead, 0, count - 1);
    }
    __syncthreads();
  }

  INLINE int search(int row, int low, int high) const {
    while (low < high) {
      const int middle = (low + high + 1) / 2;
      if (bounds[middle] <= row) low = middle; else high = middle - 1;
    }
    return low;
  }

  INLINE int of(int row) const {
    const int run = u32(row + lead) / WARP;
    return search(row, piece_of_run[run], piece_of_run[run + 1]);
  }

  INLINE i64 from_item_start(int piece, int row) const {
    return row - bounds[piece] + (piece == 0 ? span.first.before : 0);
  }

  INLINE i64 to_item_end(int piece, int row) const {
    return bounds[piece + 1] - row + (piece == count - 1 ? span.last.after : 0);
  }
};
