// The load balancing that all row-wise kernels share.
//
// Lay the batch out on a line: each item's rows, then one step for the item itself. Block s takes
// the span from step s * length to step (s + 1) * length. So blocks have equal work, be there one
// huge item or a million empty ones, and the grid follows from the row and item counts alone.
// The part of an item that lies in a span is a *piece*.
#include "search.cuh"

// A place on the line. It splits `item` if there are rows of it `before` and `after`. Otherwise
// both are 0, and it lies just ahead of `item`.
struct Cut {
  i64 item, row, before, after;
};

struct Span {
  Cut first, last;

  INLINE int rows() const { return last.row - first.row; }
  INLINE int pieces() const { return last.item - first.item + (last.before > 0); }
  // The first piece may carry on an item from an earlier span: the *head*.
  INLINE bool has_head() const { return first.before > 0; }
  // The last may start an item that later spans carry on: the *tail*.
  INLINE bool has_tail() const { return last.before > 0 && last.before <= rows(); }
};

struct Line {
  const i64 *offsets;
  i64 items;
  i64 scale;     // Counts each row of the offsets as so many.
  int length;    // Of a span.
  int overhang;  // A span takes up to so many more rows, if that spares an item a split.

  INLINE Cut cut_at(i64 step) const {
    auto start = [&](i64 item) { return __ldg(offsets + item) * scale; };
    const i64 item = last_item_up_to<8>(step, items, [&](i64 i) { return start(i) + i; });
    const i64 begin = start(item), before = step - item - begin;
    if (item == items || before == 0) return {item, begin, 0, 0};
    const i64 end = start(item + 1), after = end - begin - before;
    return after <= overhang ? Cut{item + 1, end, 0, 0} : Cut{item, begin + before, before, after};
  }

  // The whole block must call this, and only once.
  INLINE Span span(i64 index) const {
    __shared__ Cut cuts[2];
    if (threadIdx.x < WARP) {
      const int end = threadIdx.x / (WARP / 2);
      const Cut cut = cut_at((index + end) * length);
      if (threadIdx.x % (WARP / 2) == 0) cuts[end] = cut;
    }
    __syncthreads();
    return {cuts[0], cuts[1]};
  }

  // Piece i has the span's rows from bounds[i] up to bounds[i + 1]. A barrier must follow.
  INLINE void load_bounds(const Span &span, u16 *bounds) const {
    const int rows = span.rows(), pieces = span.pieces();
    if (threadIdx.x == 0) bounds[0] = 0, bounds[pieces] = rows;
    // Stepping back to a multiple of 4 items makes each warp read whole 32-byte sectors.
    _Pragma("unroll 4")
    for (int i = int(threadIdx.x) - int(span.first.item % 4); i < pieces; i += THREADS) {
      if (i > 0) bounds[i] = __ldg(offsets + span.first.item + i) * scale - span.first.row;
    }
  }

  // The span in which the head's item starts.
  INLINE i64 owner_of_head(const Span &span, i64 index) const {
    return index - (span.first.before + length - 1) / length;
  }

  // How many later spans hold pieces of the tail's item.
  INLINE i64 spans_after_tail(const Span &span) const {
    return (span.last.after - overhang - 1) / length + 1;
  }
};
