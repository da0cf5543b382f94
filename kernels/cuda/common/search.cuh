// A warp's search of the offsets, by which a block finds its item with no launch beforehand.
#include "common/numbers.cuh"

// The last item in [0, items] whose key is at most `target`. Keys rise, and key(0) <= target.
// Each group of WAYS lanes may have a target of its own. It probes WAYS keys at once, so that there
// are few round trips to memory. The whole warp must call this.
template <int WAYS, class Key> INLINE i64 last_item_up_to(i64 target, i64 items, Key key) {
  static_assert(WAYS == 8 || WAYS == 16 || WAYS == 32);
  constexpr int BITS = WAYS == 8 ? 3 : WAYS == 16 ? 4 : 5;
  const int lane = threadIdx.x % WARP, way = lane % WAYS;
  const u32 team = ALL_LANES >> (WARP - WAYS) << (lane - way);
  i64 found = 0;
  NO_UNROLL for (int shift = (63 - __clzll(items | 1)) / BITS * BITS; shift >= 0; shift -= BITS) {
    const i64 probe = found + (i64(way) << shift);
    const bool reached = way > 0 && probe <= items && key(probe) <= target;
    found += i64(__popc(__ballot_sync(ALL_LANES, reached) & team)) << shift;
  }
  return found;
}
