// Joining the pieces of the items that were split between spans.
//
// Such an item leaves a *chain* of partial states: one in the tail slot of the span where it
// starts, then one in the head slot of each later span. They are joined as a tree of fixed shape,
// so results are the same from run to run and no thread has much to do, however long the item.
//
// Defines: those of span_tree.cuh, JOIN_THREADS.
#include "segment/span_tree.cuh"

struct Chain {
  i64 owner, length;  // The span with the tail, and the number of slots.
};

// The scratch memory: the cuts around the spans, their tail slots, their head slots, and counters.
// The last span has no tail and the first no head, so neither slot takes any room.
struct Partials : SpanTree {
  State *tails, *heads;

  INLINE Partials(Cut *scratch, i64 spans, i64 features) : SpanTree(scratch, spans, features) {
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

  // Joins up to RADIX slots that lie `step` apart.
  INLINE States join_node(Chain chain, i64 first, i64 step, i64 feature) const {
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
        UNROLL for (int v = 0; v < VECTOR; v++) {
          states.at[v] = Reducer::combine(states.at[v], batch[i].at[v]);
        }
      }
    }
    return states;
  }

  // Joins the lowest node that starts at `first`, and then each parent whose last child that is.
  // Returns true in the one thread that reaches the root.
  INLINE bool climb(Chain chain, i64 first, i64 feature, States &states) const {
    for (i64 step = 1;;) {
      states = join_node(chain, first, step, feature);
      step *= RADIX;
      if (step >= chain.length) return true;
      store(slot(chain, first, feature), states);
      // A parent with one child is that child.
      while (first &= -(step * RADIX), first + step >= chain.length) step *= RADIX;
      const i64 steps_left = (chain.length - first + step - 1) >> (__ffsll(step) - 1);
      const int children = min(steps_left, i64(RADIX));
      // Nodes' second children lie at least RADIX spans apart, so each can name a counter.
      __threadfence();
      if (atomicAdd(counter(chain.owner + first + step, feature), 1) < children - 1) return false;
      __threadfence();
    }
  }

  // Calls finish(owner, cut, feature, states) for each VECTOR features of each chain, where `cut`
  // splits its item. The grid has a thread for each VECTOR features of each cut between two spans.
  template <class Finish> INLINE void join(Finish finish) const {
    const u64 thread = u64(blockIdx.x) * JOIN_THREADS + threadIdx.x, vectors = features / VECTOR;
    const i64 index = thread / vectors + 1, feature = thread % vectors * VECTOR;
    if (index >= spans) return;
    const Cut cut = cuts[index];
    if (cut.before == 0) return;
    // The cut lies just ahead of this place in the chain. The threads at place 1 and at each
    // multiple of RADIX take the nodes of leaves.
    const i64 place = cut.spans_before();
    const Chain chain{index - place, place + cut.spans_after()};
    if (place != 1 && place % RADIX) return;
    States states;
    if (climb(chain, place == 1 ? 0 : place, feature, states)) {
      finish(chain.owner, cut, feature, states);
    }
  }
};
