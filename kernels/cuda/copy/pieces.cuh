// Finds this block's span and the piece of any row in it, with no launch beforehand.
// Macros: THREADS, SPAN.
#define OVERHANG 0
#include "common/merge_path.cuh"

struct Pieces {
  // A *run* is 32 rows from a multiple of 32 on, so a warp that takes one writes whole sectors.
  struct alignas(8) Run {
    u32 ends;   // Bit i is set if a piece ends with the run's row i.
    u16 first;  // The piece of its first row.
    u16 last;   // 0, unless it holds empty items, which `ends` cannot count. Then the piece
                // of the next run's first row.
  };

  Span span;
  int rows, count;
  int lead;  // The rows of the first run that lie ahead of the span.
  const u16 *bounds;
  const Run *runs;

  // The whole block must call this, once.
  INLINE Pieces(MergePath path, i64 items) : span(path.find_span(blockIdx.x, gridDim.x, items)) {
    __shared__ u16 shared_bounds[SPAN + 2];
    __shared__ Run shared_runs[SPAN / WARP + 2];
    bounds = shared_bounds, runs = shared_runs;
    path.load_bounds(span, shared_bounds);
    __syncthreads();
    rows = span.rows(), count = span.pieces(), lead = span.first.row % WARP;
    for (int run = threadIdx.x; run * WARP < lead + rows; run += THREADS) {
      shared_runs[run] = describe_run(run * WARP - lead);
    }
    __syncthreads();
  }

  INLINE Run describe_run(int first_row) const {
    Run run{0, u16(search(max(first_row, 0), 0, count - 1)), 0};
    NO_UNROLL for (int next = run.first + 1; next < count; next++) {
      const int last_row = bounds[next] - 1 - first_row;
      if (last_row >= WARP) break;
      if (run.ends >> last_row) {
        run.last = search(first_row + WARP, next, count - 1);
        break;
      }
      run.ends |= 1u << last_row;
    }
    return run;
  }

  INLINE int search(int row, int low, int high) const {
    while (low < high) {
      const int middle = (low + high + 1) / 2;
      if (bounds[middle] <= row) low = middle; else high = middle - 1;
    }
    return low;
  }

  INLINE int of(int row) const { return of(u32(row + lead) / WARP, u32(row + lead) % WARP); }

  // The piece of row `place` of run `index`.
  INLINE int of(int index, int place) const {
    const Run run = load<1>(runs + index).at[0];
    if (run.last) return search(index * WARP + place - lead, run.first, run.last);
    return run.first + __popc(run.ends & (1u << place) - 1);
  }

  INLINE i64 from_item_start(int piece, int row) const {
    return row - bounds[piece] + (piece == 0 ? span.first.before : 0);
  }
};
