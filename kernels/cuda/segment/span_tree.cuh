// The scratch memory that every tree over spans has: their cuts, and counters of finished children.
//
// Defines: those of fold.cuh, RADIX (children of a node).
#include "segment/fold.cuh"

struct SpanTree {
  const Cut *cuts;
  u32 *arrivals;  // One for each VECTOR features of every RADIX spans. They follow the slots.
  i64 spans, features;

  INLINE SpanTree(Cut *scratch, i64 spans, i64 features)
      : cuts(scratch), spans(spans), features(features) {}

  INLINE u32 *counter(i64 span, i64 feature) const {
    return arrivals + u64((span / RADIX - 1) * features + feature) / VECTOR;
  }

  // Every tile must call this before the tree is climbed.
  INLINE void clear_counters(const Tile &tile) const {
    if (tile.index % RADIX || tile.index == 0) return;
    for (int column = threadIdx.x * VECTOR; column < tile.columns; column += THREADS * VECTOR) {
      *counter(tile.index, tile.first_feature + column) = 0;
    }
  }
};
