// Merge-path load balancing, for the kernels that work item by item.
//
// The path goes through the batch in order, with a step for each row and one for each item's end.
// A block takes a *span* of SPAN steps. So blocks have equal work, whether there is one huge item
// or a million empty ones, and the grid follows from the counts of rows and items. A span takes up
// to OVERHANG more rows if that finishes an item. An item's part of a span is a *piece*.
//
// Macros: THREADS, OVERHANG, SPAN.
#include "common/search.cuh"

// A coordinate on the path. If it lies inside `item`, `before` and `after` count that item's rows
// on each side. Otherwise both are 0, and `item` starts here.
struct alignas(16) Coord {
  i64 item, row, before, after;

  // How many spans hold rows of the split item, on each side of this coordinate.
  INLINE i64 spans_before() const { return (before + SPAN - 1) / SPAN; }
  INLINE i64 spans_after() const { return (after - OVERHANG - 1) / SPAN + 1; }
};

struct Span {
  Coord first, last;

  INLINE int rows() const { return last.row - first.row; }
  INLINE int pieces() const { return last.item - first.item + (last.before > 0); }
  // The first piece may continue an item from an earlier span: the *head*.
  INLINE bool has_head() const { return first.before > 0; }
  // The last may start an item that later spans continue: the *tail*.
  INLINE bool has_tail() const { return last.before > 0 && last.before <= SPAN; }
};

struct MergePath {
  static constexpr int SEARCHERS = 8;
  const i64 *offsets;
  i64 scale;  // Multiplies the offsets, for kernels whose steps are parts of rows.

  INLINE i64 start(i64 item) const { return __ldg(offsets + item) * scale; }

  // Where span `index` starts. The whole warp must call this, with one index to SEARCHERS lanes.
  INLINE Coord search(i64 index, i64 items) const {
    const i64 step = index * SPAN;
    const i64 item = last_item_up_to<SEARCHERS>(step, items, [&](i64 i) { return start(i) + i; });
    const i64 begin = start(item), end = start(min(item + 1, items));
    const i64 before = step - item - begin, after = end - begin - before;
    if (item == items || before == 0) return {item, begin, 0, 0};
    return after <= OVERHANG ? Coord{item + 1, end, 0, 0}
                             : Coord{item, begin + before, before, after};
  }

  // Lists the ends of all spans. The grid has SEARCHERS threads for each.
  INLINE void partition(Coord *coords, i64 items, i64 spans) const {
    const i64 index = (i64(blockIdx.x) * THREADS + threadIdx.x) / SEARCHERS;
    const Coord coord = search(min(index, spans), items);
    if (index <= spans && threadIdx.x % SEARCHERS == 0) coords[index] = coord;
  }

  // Piece i has the span's rows from bounds[i] up to bounds[i + 1]. A barrier must follow.
  INLINE void load_bounds(const Span &span, u16 *bounds) const {
    constexpr int IN_FLIGHT = 4;
    const int pieces = span.pieces();
    if (threadIdx.x == 0) bounds[0] = 0, bounds[pieces] = span.rows();
    const i64 *from = offsets + span.first.item;
    // Stepping back to a multiple of 4 items makes each warp read whole 32-byte sectors.
    NO_UNROLL
    for (int base = threadIdx.x - span.first.item % 4; base < pieces; base += IN_FLIGHT * THREADS) {
      u32 batch[IN_FLIGHT];  // The low bits are all that a difference within a span needs.
      UNROLL for (int i = 0, at = base; i < IN_FLIGHT; i++, at += THREADS) {
        if (at > 0 && at < pieces) batch[i] = __ldg(from + at);
      }
      UNROLL for (int i = 0, at = base; i < IN_FLIGHT; i++, at += THREADS) {
        if (at > 0 && at < pieces) bounds[at] = batch[i] * u32(scale) - u32(span.first.row);
      }
    }
  }
};
