// What one block of a grouped product has to do: which tile of which group and head, and how much
// of k.
//
// A grid has a run of blocks for each *number*, one for each head and each tile along the result's
// dense sides. Each group owns enough numbers for its tiles along the ragged sides, or for its
// pieces of k if there are none. A group's first number follows from the offsets, so a block finds
// its group by search. Spare blocks return.
//
// Defines: T, M_RAGGED, K_RAGGED, N_RAGGED, TILE_M, TILE_N, A_ROWS and B_ROWS (the lines are rows).
#include "matmul/matrices.cuh"
#include "common/search.cuh"

constexpr bool IS_DENSE = !M_RAGGED && !N_RAGGED;

struct alignas(16) Task {
  Corner a, b, out;
  i64 depth;          // Of this piece of k.
  int rows, columns;  // Of this tile. A spare block has no rows.
  bool is_partial;    // Then `out` is a place among the partial sums.
};

struct Batch {
  Lines<A_ROWS, M_RAGGED && K_RAGGED> a;
  Lines<B_ROWS, K_RAGGED && N_RAGGED> b;
  Lines<true, M_RAGGED && N_RAGGED> out;
  Side<M_RAGGED> m;
  Side<K_RAGGED> k;
  Side<N_RAGGED> n;
  i64 groups;
  u32 heads;
  int piece_bits;
  bool mostly_empty;  // Then a number for each element of the ragged sides makes a smaller grid.

  INLINE u64 first_number(i64 group) const {
    if constexpr (M_RAGGED && N_RAGGED) {
      // A group's tiles cover at most (m + TILE_M - 1) * (n + TILE_N - 1) elements.
      const u64 area = out.start(group);
      const u64 margins = m.start(group) * (TILE_N - 1) + n.start(group) * (TILE_M - 1) +
                          group * ((TILE_M - 1) * (TILE_N - 1));
      return mostly_empty ? area : (area + margins) / (TILE_M * TILE_N);
    } else if constexpr (M_RAGGED) {
      return mostly_empty ? m.start(group) : m.start(group) / TILE_M + group;
    } else if constexpr (N_RAGGED) {
      return mostly_empty ? n.start(group) : n.start(group) / TILE_N + group;
    } else if constexpr (K_RAGGED) {
      return (k.start(group) >> piece_bits) + group;
    } else {
      return group * dense_pieces();
    }
  }

  INLINE u32 dense_pieces() const { return (max(k.size - 1, 0LL) >> piece_bits) + 1; }

  // The whole warp must call this.
  INLINE Task task(u32 block) const {
    auto take = [](u32 &from, u32 count) {
      const u32 digit = from % count;
      from /= count;
      return digit;
    };
    auto tiles = [](u64 size, u32 tile) { return u32((size + tile - 1) / tile); };
    // Heads vary fastest, since they lie side by side in memory.
    const u32 head = take(block, heads);
    u32 across = N_RAGGED ? 0 : take(block, tiles(n.size, TILE_N));
    u32 down = M_RAGGED ? 0 : take(block, tiles(m.size, TILE_M));
    const i64 group = IS_DENSE && !K_RAGGED
        ? block / dense_pieces()
        : last_item_up_to<WARP>(block, groups - 1, [&](i64 g) { return i64(first_number(g)); });

    const i64 rows = m.of(group), depth = k.of(group), columns = n.of(group);
    u32 own = block - first_number(group);
    if constexpr (M_RAGGED && N_RAGGED) across = take(own, max(tiles(columns, TILE_N), 1u));
    if constexpr (M_RAGGED) down = own; else if constexpr (N_RAGGED) across = own;
    const i64 row = i64(down) * TILE_M, column = i64(across) * TILE_N;
    const i64 first = IS_DENSE ? i64(own) << piece_bits : 0;
    const bool is_spare = row >= rows || column >= columns || (first > 0 && first >= depth);

    Task task;
    task.a = a.at(group, head, row, first, rows, depth);
    task.b = b.at(group, head, first, column, depth, columns);
    task.out = out.at(group, head, row, column, rows, columns);
    task.depth = IS_DENSE ? min(depth - first, 1LL << piece_bits) : depth;
    task.rows = is_spare ? 0 : min(rows - row, i64(TILE_M));
    task.columns = min(columns - column, i64(TILE_N));
    task.is_partial = task.depth < depth;
    if (task.is_partial) {
      const i64 slot = (k.start(group) >> (piece_bits - 1)) + own;
      task.out = {((slot * heads + head) * rows + row) * columns + column, columns};
    }
    return task;
  }
};
