// Bulk tensor copies (TMA) from global memory to a SharedTile (sm_90). One thread starts a copy.
#include "common/mbarrier.cuh"
#include "common/shared_tile.cuh"

// Made by tensor_maps.py, which explains the axes. It must be a `const __grid_constant__` parameter
// of the kernel, and its box must be one panel of the tile.
struct alignas(64) TensorMap {
  u64 opaque[16];
};
constexpr int MAP_SPAN = 1 << 30;

INLINE void prefetch_map(const TensorMap &map) {
  asm volatile("prefetch.tensormap [%0];" :: "l"(&map) : "memory");
}

// Fills the tile with `count` rows of a `ragged_map` from row `first` on, and then with zeros. So
// no row of the next item is ever read. `full` must expect all of the tile's bytes.
template <int ROWS, int COLUMNS>
INLINE void start_ragged_load(SharedTile<ROWS, COLUMNS> to, const TensorMap &map, int first,
                              int count, int head, Barrier full, int column = 0) {
  UNROLL for (int panel = 0; panel < to.PANELS; panel++) {
    asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4, %5, %6}], [%7];"
                 :: "r"(to.address + panel * to.PANEL_BYTES), "l"(&map),
                    "r"(column + panel * PANEL), "r"(MAP_SPAN - count), "r"(head),
                    "r"(first + count), "r"(MAP_SPAN), "r"(full.address)
                 : "memory");
  }
}

// Fills the tile from (`row`, `column`) on of one matrix in a `matrix_map`, with zeros outside it.
template <int ROWS, int COLUMNS>
INLINE void start_matrix_load(SharedTile<ROWS, COLUMNS> to, const TensorMap &map, int matrix,
                              int head, int row, int column, Barrier full) {
  UNROLL for (int panel = 0; panel < to.PANELS; panel++) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4, %5}], [%6];"
                 :: "r"(to.address + panel * to.PANEL_BYTES), "l"(&map),
                    "r"(column + panel * PANEL), "r"(row), "r"(head), "r"(matrix), "r"(full.address)
                 : "memory");
  }
}

// Waits until the ring's stage is free, and starts to load its one tile. The whole warp must call.
template <int DEPTH, class Tile>
INLINE void fill_stage(const Ring<DEPTH> &ring, Tile to, const TensorMap &map, int first, int count,
                       int head) {
  ring.wait_until_free();
  if (is_elected()) {
    ring.full().arrive_expecting(Tile::BYTES);
    start_ragged_load(to, map, first, count, head, ring.full());
  }
}
