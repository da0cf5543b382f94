// The list of work that schedule.cu writes and the persistent kernels read. schedule.py sizes it.
#include "common/numbers.cuh"

// One tile of an item's rows, in every head. An item's tiles follow one another in the list.
struct alignas(16) ScheduledTile {
  i64 q_start, k_start;  // As in `Part`.
  int queries, keys;
  int item, first_tile;  // The place of the item's first tile in the list.
};

// The tiles follow it in memory, those with the most work first.
struct alignas(32) Schedule {
  int tiles;
  int claimed;  // Tasks so far. A task is one tile in one head.

  INLINE ScheduledTile *list() { return reinterpret_cast<ScheduledTile *>(this + 1); }
};
