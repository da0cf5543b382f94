// The fix-up of a segmented reduction: combines the pieces of items that were split between spans.
//
// Each such piece leaves its state as a *carry-out*. An item's *chain* of them is the tail of the
// span where it starts, then the head of each later span. A chain is combined as a tree of fixed
// shape, so the bits are the same on every run. A node has up to RADIX children. No warp waits for
// another: whichever finishes a node's last child goes on to that node.
//
// Macros: RADIX, SPAN, VECTOR.
#include "segment/fold.cuh"

struct Chain {
  i64 item, first_row, rows;
  u32 owner, length;  // The span with the tail, and the number of pieces.
  int first_rows;     // Those of the tail.

  // Of the item that is split at the start of span `index`.
  INLINE Chain(const Coord &at, i64 index)
      : item(at.item), first_row(at.row - at.before), rows(at.before + at.after) {
    const i64 earlier = at.spans_before();
    owner = index - earlier, length = earlier + at.spans_after();
    first_rows = at.before - (earlier - 1) * SPAN;
  }

  // Of the head of span `index`, or of its tail.
  INLINE Chain(const Span &span, i64 index, bool tail)
      : Chain(tail ? span.last : span.first, index + tail) {}

  // A span of one piece alone.
  INLINE Span piece(u32 place) const {
    auto coord = [&](i64 next) {
      const i64 before = next == 0 ? 0 : next == length ? rows : first_rows + (next - 1) * SPAN;
      return Coord{item, first_row + before, before, rows - before};
    };
    return {coord(place), coord(place + 1)};
  }
};

// The scratch memory, as one tile's slice sees it: the spans' coordinates, counters at each border
// between two spans, the tail slots and the head slots. The last span has no tail and the first no
// head, so neither slot takes any room. The counters must start at zero; partition.py sees to that.
struct CarryOuts {
  static constexpr int RADIX_BITS = 3;
  static_assert(RADIX == 1 << RADIX_BITS);
  // A node counts its finished children at the border ahead of the second, which no other node
  // shares. Softmax uses the other counters, at a chain's first border.
  enum Purpose { CHILDREN, TICKETS, HAS_TOTAL, COUNTERS = 4 };

  const Tile &tile;
  u32 *counters;
  State *tails, *heads;

  INLINE CarryOuts(const Tile &tile, Coord *scratch, i64 spans) : tile(tile) {
    counters = reinterpret_cast<u32 *>(scratch + spans + 1);
    tails = reinterpret_cast<State *>(counters + (spans - 1) * tile.slices * COUNTERS);
    tails += tile.first_feature;
    heads = tails + (spans - 2) * tile.features;
  }

  // At the border ahead of piece `place`.
  INLINE u32 *counter(const Chain &chain, u32 place, Purpose purpose) const {
    const u64 border = chain.owner + place - 1;
    return counters + (border * tile.slices + tile.slice) * COUNTERS + purpose;
  }

  INLINE State *slot(i64 span, bool head) const {
    return (head ? heads : tails) + span * tile.features;
  }
  INLINE State *slot(const Chain &chain, u32 place) const {
    return slot(chain.owner + place, place > 0);
  }

  // Combines the slots of `children` nodes, each of `step` pieces, from `first` on.
  INLINE States combine_node(const Chain &chain, u32 first, u32 step, int children,
                             int column) const {
    constexpr int IN_FLIGHT = sizeof(States) <= 4 ? RADIX - 1 : sizeof(States) <= 32 ? 3 : 1;
    States states = load_fresh<VECTOR>(slot(chain, first) + column);
    const State *next = slot(chain.owner + first, true) + column;
    NO_UNROLL for (int child = 1; child < children; child += IN_FLIGHT) {
      States batch[IN_FLIGHT];
      UNROLL for (int i = 0; i < IN_FLIGHT; i++) {
        if (child + i < children) batch[i] = load_fresh<VECTOR>(next += step * tile.features);
      }
      UNROLL for (int i = 0; i < IN_FLIGHT; i++) {
        if (child + i < children) states = combine(states, batch[i]);
      }
    }
    return states;
  }

  // Counts one of a node's children as done, and tells the whole warp whether it was the last.
  // The first fence publishes every slot that was written before the barrier. The second comes
  // ahead of the warp's reads of the other children's slots.
  INLINE bool is_last_to_arrive(const Chain &chain, u32 second_child, int children) const {
    bool last = false;
    __syncwarp();
    if (threadIdx.x % WARP == 0) {
      __threadfence();
      last = atomicAdd(counter(chain, second_child, CHILDREN), 1) == children - 1;
      if (last) __threadfence();
    }
    __syncwarp();
    return __any_sync(ALL_LANES, last);
  }

  // A whole warp calls this for each piece, after its slot is written. If an earlier launch has
  // filled all the slots (`leaves_are_done`), one call for each node of leaves is right instead.
  // The warp that reaches the root calls finish(column, states) on the totals, and returns true.
  template <class Finish>
  INLINE bool climb(const Chain &chain, u32 place, bool leaves_are_done, Finish finish) const {
    NO_UNROLL for (int bits = 0;; bits += RADIX_BITS) {
      // This level has `nodes` nodes of `step` pieces. The siblings start with number `eldest`.
      const u32 step = 1u << bits, nodes = (chain.length - 1 >> bits) + 1;
      const u32 eldest = place >> bits & -RADIX, first = eldest << bits;
      const int children = min(nodes - eldest, RADIX);
      if (children == 1) continue;  // A parent with one child is that child.
      const bool all_done = bits == 0 && leaves_are_done;
      if (!all_done && !is_last_to_arrive(chain, first + step, children)) return false;
      int column = threadIdx.x % WARP * VECTOR;
      NO_UNROLL for (; column < tile.columns; column += WARP * VECTOR) {
        const States states = combine_node(chain, first, step, children, column);
        if (nodes <= RADIX) finish(column, states);
        else store(slot(chain, first) + column, states);
      }
      if (nodes <= RADIX) return true;
    }
  }
};
