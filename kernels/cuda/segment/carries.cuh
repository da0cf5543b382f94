// The carry-in of each span of a scan: the total of its first item's rows in earlier spans.
//
// A span that ends inside an item leaves the total of its last piece, its *carry-out*, in its slot.
// An item's slots are the leaves of a tree of fixed shape. Each node scans its children's values in
// place, and its own value takes the slot of its last leaf. As in a Fenwick tree, the total of the
// first n leaves then takes one slot for each nonzero digit of n in base RADIX.
//
// Macros: FIXUP_THREADS, RADIX, VECTOR.
#include "segment/span_tree.cuh"

// The scratch memory: the spans' coordinates, a slot for each span but the last, and counters.
struct Carries : SpanTree {
  State *slots;

  INLINE Carries(Coord *scratch, i64 spans, i64 features) : SpanTree(scratch, spans, features) {
    slots = reinterpret_cast<State *>(scratch + spans + 1);
    arrivals = reinterpret_cast<u32 *>(slots + (spans - 1) * features);
  }

  INLINE State *slot(i64 span, i64 feature) const { return slots + span * features + feature; }

  // Scans the values of `children` nodes, each of `step` spans, from `span` on.
  INLINE void accumulate_node(i64 span, i64 step, int children, i64 feature) const {
    State *first = slot(span + step - 1, feature);
    States batch[RADIX] = {};
    UNROLL for (int i = 0; i < RADIX; i++) {
      if (i < children) batch[i] = load_fresh<VECTOR>(first + i * step * features);
    }
    UNROLL for (int i = 1; i < RADIX; i++) {
      batch[i] = combine(batch[i - 1], batch[i]);
      if (i < children) store(first + i * step * features, batch[i]);
    }
  }

  // The grid has a thread for each VECTOR features of each slot. One in RADIX takes a node.
  INLINE void accumulate() const {
    const u64 thread = u64(blockIdx.x) * FIXUP_THREADS + threadIdx.x, vectors = features / VECTOR;
    const i64 span = thread / vectors, feature = thread % vectors * VECTOR;
    if (span >= spans - 1) return;
    const Coord coord = coords[span + 1];
    i64 first = coord.spans_before() - 1;
    if (coord.before == 0 || first % RADIX) return;
    const i64 owner = span - first, leaves = first + coord.spans_after();
    // No carry-in uses a node that lacks some leaves, so only full nodes count as children.
    auto children_of = [&](i64 step) {
      return int(min((leaves - first) >> (__ffsll(step) - 1), i64(RADIX)));
    };
    i64 step = 1;
    for (int children = children_of(step); children > 1;) {
      accumulate_node(owner + first, step, children, feature);
      if (children < RADIX) return;
      step *= RADIX, first &= -(step * RADIX), children = children_of(step);
      if (children == 1 || !is_last_to_arrive(owner + first + step, feature, children)) return;
    }
  }

  // Valid in a later launch than `accumulate`.
  INLINE States carry_in(const Tile &tile, int column) const {
    constexpr int IN_FLIGHT = 4;
    i64 leaves = tile.span.first.spans_before(), digit = RADIX - 1;
    const State *owner = slot(tile.index - leaves, tile.first_feature + column);
    States total = identity();
    NO_UNROLL while (leaves) {
      States batch[IN_FLIGHT];
      UNROLL for (States &states : batch) {
        states = leaves & digit ? load<VECTOR>(owner + (leaves - 1) * features) : identity();
        leaves &= ~digit, digit *= RADIX;
      }
      UNROLL for (const States &states : batch) total = combine(states, total);
    }
    return total;
  }
};
