// The fix-up of a segmented reduction: combines the pieces of items that were split between spans.
//
// Each such piece leaves its state as a *carry-out*. An item's *chain* of them is the tail of the
// span where it starts, then the head of each later span. A chain is combined as a tree of fixed
// shape, so the bits are the same on every run, and no thread has much to do.
//
// Macros: FIXUP_THREADS, RADIX, STATE_BYTES, VECTOR.
#include "segment/span_tree.cuh"

struct Chain {
  i64 owner, length;  // The span with the tail, and the number of slots.
};

// The scratch memory: the spans' coordinates, their tail slots, their head slots, and counters.
// The last span has no tail and the first no head, so neither slot takes any room.
struct CarryOuts : SpanTree {
  State *tails, *heads;

  INLINE CarryOuts(Coord *scratch, i64 spans, i64 features) : SpanTree(scratch, spans, features) {
    tails = reinterpret_cast<State *>(scratch + spans + 1);
    heads = tails + (spans - 2) * features;
    arrivals = reinterpret_cast<u32 *>(tails) + 2 * (spans - 1) * features * (STATE_BYTES / 4);
  }

  INLINE void keep(const Tile &tile, Piece piece, int column, States states) const {
    State *slots = tile.is_head(piece) ? heads : tails;
    store(slots + tile.index * features + tile.first_feature + column, states);
  }

  INLINE State *slot(Chain chain, i64 place, i64 feature) const {
    return (place ? heads : tails) + (chain.owner + place) * features + feature;
  }

  // Combines up to RADIX slots that lie `step` apart.
  INLINE States combine_node(Chain chain, i64 first, i64 step, i64 feature) const {
    constexpr int IN_FLIGHT = sizeof(States) <= 32 ? RADIX - 1 : 1;
    States states = load_fresh<VECTOR>(slot(chain, first, feature));
    NO_UNROLL
    for (int child = 1; child < RADIX && first + child * step < chain.length; child += IN_FLIGHT) {
      States batch[IN_FLIGHT];
      UNROLL for (int i = 0; i < IN_FLIGHT; i++) {
        const i64 place = first + (child + i) * step;
        if (place < chain.length) batch[i] = load_fresh<VECTOR>(slot(chain, place, feature));
      }
      UNROLL for (int i = 0; i < IN_FLIGHT; i++) {
        if (first + (child + i) * step >= chain.length) break;
        states = combine(states, batch[i]);
      }
    }
    return states;
  }

  // Combines the leaves from `first` on, and then each ancestor at which it is the last to arrive.
  // Returns true in the one thread that reaches the root.
  INLINE bool climb(Chain chain, i64 first, i64 feature, States &states) const {
    for (i64 step = 1;;) {
      states = combine_node(chain, first, step, feature);
      step *= RADIX;
      if (step >= chain.length) return true;
      store(slot(chain, first, feature), states);
      // A parent with one child is that child.
      while (first &= -(step * RADIX), first + step >= chain.length) step *= RADIX;
      const i64 steps_left = (chain.length - first + step - 1) >> (__ffsll(step) - 1);
      const int children = min(steps_left, i64(RADIX));
      if (!is_last_to_arrive(chain.owner + first + step, feature, children)) return false;
    }
  }

  // Calls visit(owner, coord, feature, states) on the total of each chain; `coord` splits its item.
  // The grid has a thread for each VECTOR features at each border between two spans.
  template <class Visit> INLINE void fix_up(Visit visit) const {
    const u64 thread = u64(blockIdx.x) * FIXUP_THREADS + threadIdx.x, vectors = features / VECTOR;
    const i64 index = thread / vectors + 1, feature = thread % vectors * VECTOR;
    if (index >= spans) return;
    const Coord coord = coords[index];
    if (coord.before == 0) return;
    // The border lies just before this place in the chain. The thread at place 1 takes the first
    // RADIX leaves, and those at the multiples of RADIX take the others.
    const i64 place = coord.spans_before();
    const Chain chain{index - place, place + coord.spans_after()};
    if (place != 1 && place % RADIX) return;
    States states;
    if (climb(chain, place == 1 ? 0 : place, feature, states)) {
      visit(chain.owner, coord, feature, states);
    }
  }
};
