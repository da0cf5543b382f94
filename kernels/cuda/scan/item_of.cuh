// One thread's search of the offsets. `common/search.cuh` has the one that a whole warp makes.
#include "common/numbers.cuh"

// The last item in [low, high) that starts at or before `row`.
INLINE i64 item_of(const i64 *offsets, i64 row, i64 low, i64 high) {
  NO_UNROLL while (high - low > 1) {
    const i64 middle = (low + high) / 2;
    if (offsets[middle] <= row) low = middle;
    else high = middle;
  }
  return low;
}
