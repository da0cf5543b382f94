// How the tiles of a and b get to shared memory, where they keep their orientation.
//
// Macros: B_ROWS, K_RAGGED, STAGES, TILE_M, TILE_N.
#include "common/tma.cuh"

constexpr int TILE_K = PANEL;

// One stage of an operand: WIDTH along m or n, by TILE_K. If K_MAJOR, its lines run along k. If
// RAGGED, their number differs among groups, and its map is a `ragged_map`. Else a `matrix_map`.
template <int WIDTH, bool K_MAJOR, bool RAGGED> struct Operand {
  static constexpr int LINES = K_MAJOR ? WIDTH : TILE_K;
  typedef SharedTile<LINES, K_MAJOR ? TILE_K : WIDTH> Tile;
  Tile tile;

  // Takes `width` by `depth` elements from (`place`, `k`) on. The rest of the tile gets zeros.
  INLINE void start_load(const TensorMap &map, int start, int head, int place, int width, int k,
                         int depth, Barrier full) const {
    const int line = K_MAJOR ? place : k, lines = K_MAJOR ? width : depth;
    const int along = K_MAJOR ? k : place;
    if constexpr (RAGGED) start_ragged_load(tile, map, start + line, lines, head, full, along);
    else start_matrix_load(tile, map, start, head, line, along, full);
  }

  // The 16 of k from 16 * step on, and m or n from `first` on.
  INLINE Descriptor<!K_MAJOR> slice(int step, u32 first = 0) const {
    if constexpr (K_MAJOR) return tile.over_columns(step, first);
    else return tile.over_rows(step, first);
  }
};

struct Stage {
  typedef Operand<TILE_M, !K_RAGGED, true> A;
  typedef Operand<TILE_N, !B_ROWS, K_RAGGED> B;
  static constexpr int BYTES = A::Tile::BYTES + B::Tile::BYTES;
  A a;
  B b;

  INLINE explicit Stage(const Ring<STAGES> &ring)
      : a{aligned_dynamic_shared() + ring.stage() * BYTES}, b{a.tile.address + A::Tile::BYTES} {}
};
