// The counters of the tree in carries.cuh. A node has up to RADIX children. No thread waits for
// another: whichever finishes a node's last child goes on to that node.
// Macros: THREADS, RADIX, VECTOR.
#include "segment/fold.cuh"

struct SpanTree {
  const Coord *coords;
  u32 *arrivals;  // One for each VECTOR features of every RADIX spans. They follow the slots.
  i64 spans, features;

  INLINE SpanTree(Coord *scratch, i64 spans, i64 features)
      : coords(scratch), spans(spans), features(features) {}

  INLINE u32 *counter(i64 span, i64 feature) const {
    return arrivals + u64((span / RADIX - 1) * features + feature) / VECTOR;
  }

  // Counts one of a node's children as done, and tells whether it was the last. The second children
  // of any two nodes start at least RADIX spans apart, so that span picks the node's counter.
  INLINE bool is_last_to_arrive(i64 second_child, i64 feature, int children) const {
    __threadfence();
    if (atomicAdd(counter(second_child, feature), 1) < children - 1) return false;
    __threadfence();
    return true;
  }

  // Every tile must call this before the tree is climbed.
  INLINE void clear_counters(const Tile &tile) const {
    if (tile.index % RADIX || tile.index == 0) return;
    for (int column = threadIdx.x * VECTOR; column < tile.columns; column += THREADS * VECTOR) {
      *counter(tile.index, tile.first_feature + column) = 0;
    }
  }
};
