// The load balancing that all row-wise kernels share.
//
// Lay the batch out on a line: each item's rows, then one step for the item itself. Span s is the
// stretch from step s * SPAN to step (s + 1) * SPAN, and each block takes one. So blocks have equal
// work, be there one huge item or a million empty ones, and the grid follows from the row and item
// counts alone. The part of an item that lies in a span is a *piece*.
//
// Defines: THREADS, SPAN, OVERHANG (a span takes up to so many more rows to spare an item a split).
#include "common/search.cuh"

// A place on the line. It splits `item` if there are rows of it `before` and `after`. Otherwise
// both are 0, and it lies just ahead of `item`.
struct alignas(16) Cut {
  i64 item, row, before, after;

  // Of the spans that hold the split item: how far back the first starts, and how many follow.
  INLINE i64 spans_before() const { return (before + SPAN - 1) / SPAN; }
  INLINE i64 spans_after() const { return (after - OVERHANG - 1) / SPAN + 1; }
};

struct Span {
  Cut first, last;

  INLINE int rows() const { return last.row - first.row; }
  INLINE int pieces() const { return last.item - first.item + (last.before > 0); }
  // The first piece may carry on an item from an earlier span: the *head*.
  INLINE bool has_head() const { return first.before > 0; }
  // The last may start an item that later spans carry on: the *tail*.
  INLINE bool has_tail() const { return last.before > 0 && last.before <= SPAN; }
};

struct Line {
  static constexpr int SEARCHERS = 8;
  const i64 *offsets;
  i64 scale;  // Counts each row of the offsets as so many.

  INLINE i64 start(i64 item) const { return __ldg(offsets + item) * scale; }

  // Where a span starts. The whole warp must call this; each SEARCHERS lanes share an index.
  INLINE Cut cut(i64 index, i64 items) const {
    const i64 step = index * SPAN;
    const i64 item = last_item_up_to<SEARCHERS>(step, items, [&](i64 i) { return start(i) + i; });
    const i64 begin = start(item), end = start(min(item + 1, items));
    const i64 before = step - item - begin, after = end - begin - before;
    if (item == items || before == 0) return {item, begin, 0, 0};
    return after <= OVERHANG ? Cut{item + 1, end, 0, 0} : Cut{item, begin + before, before, after};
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
