// Writing a ragged output span by span, where each entry follows from its place in its item.
//
// Defines: those of pieces.cuh, BATCH (entries in flight in each thread).
#include "pieces.cuh"
#include "window.cuh"

constexpr int BLOCK_UNITS = THREADS * BATCH;

// Where a row of the line lies: in which item, how far from that item's start and its end, and
// which it is of the `scale` that stand for one row of the offsets.
struct Place {
  i64 item, from_start, to_end, column;
};

// Fills this block's span of a ragged `out` with finish(fetch(place)). A thread makes a whole batch
// of fetches before it finishes any, so `fetch` should start loads and not use what they bring.
template <class X, class Fetch, class Finish>
INLINE void fill_ragged(X *out, Line line, i64 items, Fetch fetch, Finish finish) {
  const Pieces pieces(line, items);
  const Span &span = pieces.span;
  const Window<SPAN> window(span.first.row, line.scale);
  const int rows = pieces.rows;
  // Each warp takes a run, and so writes whole 32-byte sectors.
  for (int base = int(threadIdx.x) - pieces.lead; base < rows; base += BLOCK_UNITS) {
    decltype(fetch(Place())) fetched[BATCH];
    UNROLL for (int i = 0; i < BATCH; i++) {
      const int row = base + i * THREADS;
      if (u32(row) >= u32(rows)) continue;
      const int p = pieces.of(row), last = pieces.count - 1;
      fetched[i] = fetch(Place{span.first.item + p,
                               row - pieces.bounds[p] + (p == 0 ? span.first.before : 0),
                               pieces.bounds[p + 1] - row + (p == last ? span.last.after : 0),
                               window.column_of(row)});
    }
    X batch[BATCH];
    UNROLL for (int i = 0; i < BATCH; i++) {
      // Values that need no finishing are taken as they are: a test would cost them registers.
      constexpr bool FINISHED = is_same<decltype(fetch(Place())), X>;
      if (FINISHED || u32(base + i * THREADS) < u32(rows)) batch[i] = finish(fetched[i]);
    }
    UNROLL for (int i = 0; i < BATCH; i++) {
      const int row = base + i * THREADS;
      if (u32(row) < u32(rows)) out[span.first.row + row] = batch[i];
    }
  }
}

template <class X, class ValueAt>
INLINE void fill_ragged(X *out, Line line, i64 items, ValueAt value_at) {
  fill_ragged(out, line, items, value_at, [](X value) { return value; });
}
