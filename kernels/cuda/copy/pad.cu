// Copies items into a padded array, in opaque units: the widest that alignment allows.
// Macros: THREADS, MIN_BLOCKS.
#include "copy/fill_dense.cuh"

// The window's units from `begin` up to `end` are not padding. Unit u is at values[source + u].
struct alignas(16) Run {
  i64 source;
  int begin, end;
};

// A *slab* is one item's padded rows. The shared memory holds a Run for each slab in the window.
extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
pad(Unit *out, const Unit *values, const i64 *offsets, i64 items, i64 slab_units, i64 row_units,
    u64 fill_low, u64 fill_high, int left) {
  extern __shared__ Run runs[];
  const auto lookup = block_lookup(slab_units);
  const int slabs = min(i64(lookup.row_of(BLOCK_UNITS - 1) + 1), items - lookup.first_row);
  offsets += lookup.first_row;
  for (int base = threadIdx.x / WARP * WARP; base < slabs; base += THREADS) {
    // Each lane's end is the next lane's start, so that the offsets are read once.
    const int lane = threadIdx.x % WARP, slab = base + lane;
    const i64 start = slab <= slabs ? __ldg(offsets + slab) : 0;
    i64 stop = __shfl_down_sync(ALL_LANES, start, 1);
    if (slab >= slabs) continue;
    if (lane == WARP - 1) stop = __ldg(offsets + slab + 1);
    const i64 kept = min((stop - start) * row_units, slab_units);
    const i64 begin = lookup.start_of(slab) + (left ? slab_units - kept : 0);
    auto clamp = [](i64 unit) { return int(min(max(unit, i64(0)), i64(BLOCK_UNITS))); };
    runs[slab] = {start * row_units - begin, clamp(begin), clamp(begin + kept)};
  }
  __syncthreads();
  const Unit fill = bit_cast<Unit>(Pack<u64, 2>{fill_low, fill_high});
  fill_dense(out, items * slab_units, [&](int unit) {
    const Run run = load<1>(runs + lookup.row_of(unit)).at[0];
    return unit >= run.begin && unit < run.end ? __ldg(values + run.source + unit) : fill;
  });
}
