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

  // The coordinate for a step in `item`.
  INLINE Coord locate(i64 step, i64 item, i64 items) const {
    const i64 begin = start(item), end = start(min(item + 1, items));
    const i64 before = step - item - begin, after = end - begin - before;
    if (item == items || before == 0) return {item, begin, 0, 0};
    return after <= OVERHANG ? Coord{item + 1, end, 0, 0}
                             : Coord{item, begin + before, before, after};
  }

  // Where span `index` starts. The whole warp must call this, with one index to SEARCHERS lanes.
  INLINE Coord search(i64 index, i64 items) const {
    auto first_step = [&](i64 item) { return start(item) + item; };
    const i64 step = index * SPAN;
    return locate(step, last_item_up_to<SEARCHERS>(step, items, first_step), items);
  }

  // Span `index` of `spans`, in shared memory. The whole block must call this, once.
  //
  // Half a warp searches for each end. The block is idle meanwhile, so every round trip counts.
  // The first probes go around the item that equal lengths would put there. If the lengths are in
  // no special order, that guess is off by about the square root of `items`, so the probes enclose
  // the end. If they do not, the search starts from the whole batch.
  INLINE const Span &find_span(i64 index, i64 spans, i64 items) const {
    constexpr int WAYS = WARP / 2;
    __shared__ Span span;
    if (threadIdx.x < WARP) {
      const int end = threadIdx.x / WAYS, way = threadIdx.x % WAYS;
      const i64 step = (index + end) * SPAN;
      auto first_step = [&](i64 item) { return item <= items ? start(item) + item : step + 1; };
      i64 least = 0, range = items;
      if (items >= WAYS * WAYS) {
        const int shift = ((64 - __clzll(items)) / 2 + 1) / 4 * 4;
        const i64 guess = __fdividef(index + end, spans - 0.5f) * items;
        const i64 lowest = max((min(guess, items) >> shift) - (WAYS / 2 - 1), i64(0));
        const u32 votes = __ballot_sync(ALL_LANES, first_step((lowest + way) << shift) <= step);
        const int reached = __popc(votes >> end * WAYS & 0xffff);
        if (__all_sync(ALL_LANES, reached > 0 && reached < WAYS)) {
          least = (lowest + reached - 1) << shift, range = (i64(1) << shift) - 1;
        }
      }
      const i64 item =
          least + last_item_up_to<WAYS>(step, range, [&](i64 i) { return first_step(least + i); });
      if (way == 0) (end ? span.last : span.first) = locate(step, item, items);
    }
    __syncthreads();
    return span;
  }

  // Lists the ends of all spans. The grid has SEARCHERS threads for each.
  INLINE void partition(Coord *coords, i64 items, i64 spans) const {
    const i64 index = (i64(blockIdx.x) * THREADS + threadIdx.x) / SEARCHERS;
    const Coord coord = search(min(index, spans), items);
    if (index <= spans && threadIdx.x % SEARCHERS == 0) coords[index] = coord;
  }

  // Calls visit(piece, row) with the first row of each piece, counted from the span's first row,
  // and with the span's number of rows for the piece after the last.
  template <class Visit> INLINE void for_each_bound(const Span &span, Visit visit) const {
    constexpr int IN_FLIGHT = 4;
    const int pieces = span.pieces();
    if (threadIdx.x == 0) visit(0, 0), visit(pieces, span.rows());
    const i64 *from = offsets + span.first.item;
    // Stepping back to a multiple of 4 items makes each warp read whole 32-byte sectors.
    NO_UNROLL
    for (int base = threadIdx.x - span.first.item % 4; base < pieces; base += IN_FLIGHT * THREADS) {
      u32 batch[IN_FLIGHT];  // The low bits are all that a difference within a span needs.
      UNROLL for (int i = 0, at = base; i < IN_FLIGHT; i++, at += THREADS) {
        if (at > 0 && at < pieces) batch[i] = __ldg(from + at);
      }
      UNROLL for (int i = 0, at = base; i < IN_FLIGHT; i++, at += THREADS) {
        if (at > 0 && at < pieces) visit(at, batch[i] * u32(scale) - u32(span.first.row));
      }
    }
  }

  // Piece i has the span's rows from bounds[i] up to bounds[i + 1]. A barrier must follow.
  INLINE void load_bounds(const Span &span, u16 *bounds) const {
    for_each_bound(span, [&](int piece, u32 row) { bounds[piece] = row; });
  }
};
