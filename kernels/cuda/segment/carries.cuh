// The running totals that a scan carries from span to span within a split item.
//
// Each span that ends inside an item leaves the total of its last piece in its slot. An item's
// slots are the leaves of a tree of fixed shape, where a node's value takes its last leaf's slot.
// Each node turns its children's values into running ones. The total of the first n leaves is then
// that of one slot for each nonzero digit of n in base RADIX.
//
// Defines: those of span_tree.cuh, JOIN_THREADS.
#include "segment/span_tree.cuh"

INLINE States combined(States earlier, const States &later) {
  UNROLL for (int v = 0; v < VECTOR; v++) {
    earlier.at[v] = Reducer::combine(earlier.at[v], later.at[v]);
  }
  return earlier;
}

INLINE States of_no_rows() {
  States states;
  UNROLL for (State &state : states.at) state = Reducer::start();
  return states;
}

// The scratch memory: the cuts around the spans, a slot for each span but the last, and counters.
struct Carries : SpanTree {
  State *slots;

  INLINE Carries(Cut *scratch, i64 spans, i64 features) : SpanTree(scratch, spans, features) {
    slots = reinterpret_cast<State *>(scratch + spans + 1);
    arrivals = reinterpret_cast<u32 *>(slots + (spans - 1) * features);
  }

  INLINE State *slot(i64 span, i64 feature) const { return slots + span * features + feature; }

  // Makes running totals of the values of `children` nodes, each of `step` spans, from `span` on.
  INLINE void accumulate_node(i64 span, i64 step, int children, i64 feature) const {
    State *first = slot(span + step - 1, feature);
    States batch[RADIX] = {};
    UNROLL for (int i = 0; i < RADIX; i++) {
      if (i < children) batch[i] = load_fresh<VECTOR>(first + i * step * features);
    }
    UNROLL for (int i = 1; i < RADIX; i++) {
      batch[i] = combined(batch[i - 1], batch[i]);
      if (i < children) store(first + i * step * features, batch[i]);
    }
  }

  // The grid has a thread for each VECTOR features of each slot. Those of every RADIXth leaf take
  // a lowest node, and whichever finishes a node's last child goes on to that node.
  INLINE void accumulate() const {
    const u64 thread = u64(blockIdx.x) * JOIN_THREADS + threadIdx.x, vectors = features / VECTOR;
    const i64 span = thread / vectors, feature = thread % vectors * VECTOR;
    if (span >= spans - 1) return;
    const Cut cut = cuts[span + 1];
    i64 first = cut.spans_before() - 1;
    if (cut.before == 0 || first % RADIX) return;
    const i64 owner = span - first, leaves = first + cut.spans_after();
    // A node that lacks leaves is part of no running total, and so is no child of its parent.
    auto children_of = [&](i64 step) {
      return int(min((leaves - first) >> (__ffsll(step) - 1), i64(RADIX)));
    };
    i64 step = 1;
    for (int children = children_of(step); children > 1;) {
      accumulate_node(owner + first, step, children, feature);
      if (children < RADIX) return;
      step *= RADIX, first &= -(step * RADIX), children = children_of(step);
      if (children == 1) return;
      // Nodes' second children lie at least RADIX spans apart, so each can name a counter.
      __threadfence();
      if (atomicAdd(counter(owner + first + step, feature), 1) < children - 1) return;
      __threadfence();
    }
  }

  // After `accumulate`: the total of the rows that the tile's first item has in earlier spans.
  INLINE States into(const Tile &tile, int column) const {
    constexpr int IN_FLIGHT = 4;
    i64 leaves = tile.span.first.spans_before(), digit = RADIX - 1;
    const State *owner = slot(tile.index - leaves, tile.first_feature + column);
    States total = of_no_rows();
    NO_UNROLL while (leaves) {
      States batch[IN_FLIGHT];
      UNROLL for (States &states : batch) {
        states = leaves & digit ? load<VECTOR>(owner + (leaves - 1) * features) : of_no_rows();
        leaves &= ~digit, digit *= RADIX;
      }
      UNROLL for (const States &states : batch) total = combined(states, total);
    }
    return total;
  }
};
