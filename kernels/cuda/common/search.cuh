// Finding an item from the offsets, with no plan made beforehand.
#include "common/numbers.cuh"

// The last item in [0, items] whose key is at most `target`. Keys rise, and key(0) <= target.
// Each run of WAYS lanes searches for a target of its own, and cuts its range WAYS-fold per round
// trip to memory. The whole warp must call this.
template <int WAYS, class Key> INLINE i64 last_item_up_to(i64 target, i64 items, Key key) {
  static_assert(WAYS == 8 || WAYS == 32);
  constexpr int BITS = WAYS == 8 ? 3 : 5;
  const int lane = threadIdx.x % WARP, way = lane % WAYS;
  const u32 team = ALL_LANES >> (WARP - WAYS) << (lane - way);
  i64 found = 0;
  _Pragma("unroll 1")
  for (int shift = (63 - __clzll(items | 1)) / BITS * BITS; shift >= 0; shift -= BITS) {
    const i64 probe = found + (i64(way) << shift);
    const bool reached = way > 0 && probe <= items && key(probe) <= target;
    found += i64(__popc(__ballot_sync(ALL_LANES, reached) & team)) << shift;
  }
  return found;
}
