// Bulk tensor copies (TMA) from global memory to a SharedTile (sm_90). One thread starts a copy.
#include "common/mbarrier.cuh"
#include "common/shared_tile.cuh"

// Made by `ragged_map` in tensor_maps.py, which explains its axes. It must be a `const
// __grid_constant__` parameter of the kernel.
struct alignas(64) TensorMap {
  u64 opaque[16];
};
constexpr int MAP_SPAN = 256;

INLINE void prefetch(const TensorMap &map) {
  asm volatile("prefetch.tensormap [%0];" :: "l"(&map) : "memory");
}

// Fills the tile with `count` rows from row `first` of the array on, and then with zeros. So no row
// of the next item is ever read. `count` is from 1 to ROWS. `full` must expect all of the tile's
// bytes. The map's box must have the tile's shape.
template <int ROWS, int COLUMNS>
INLINE void start_bulk_load(SharedTile<ROWS, COLUMNS> to, const TensorMap &map, int first,
                            int count, int head, Barrier full, int first_panel = 0) {
  asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {0, %2, %3, %4, %5}], [%6];"
               :: "r"(to.address), "l"(&map), "r"(MAP_SPAN - count), "r"(first_panel), "r"(head),
                  "r"(first + count - 1), "r"(full.address)
               : "memory");
}

// Copies the box at these coordinates of a map with four axes, the contiguous one first.
INLINE void start_box_load(u32 to, const TensorMap &map, int x, int y, int z, int w, Barrier full) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%2, %3, %4, %5}], [%6];"
               :: "r"(to), "l"(&map), "r"(x), "r"(y), "r"(z), "r"(w), "r"(full.address) : "memory");
}
