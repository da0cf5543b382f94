// Which tile, of which group and head, a block computes, and over how much of k.
//
// A tile is TILE_M x TILE_N. M_RAGGED, K_RAGGED and N_RAGGED tell which sides differ among groups,
// and A_ROWS and B_ROWS that an operand's lines are its rows.
//
// Blocks come in equal runs, with one block for each head and each tile along the result's dense
// sides. A run has a *number*. Each group owns enough numbers for its tiles along the ragged sides,
// or for its splits of k if the result is dense. A group's first number follows from the offsets,
// so a block finds its group by search. Spare blocks return.
//
// Macros: A_ROWS, B_ROWS, K_RAGGED, M_RAGGED, N_RAGGED, TILE_M, TILE_N.
#include "matmul/matrices.cuh"
#include "common/search.cuh"

constexpr bool IS_DENSE = !M_RAGGED && !N_RAGGED;

struct alignas(16) Task {
  Corner a, b, out;
  i64 depth;          // Of this split of k.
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
  int split_bits;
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
      return (k.start(group) >> split_bits) + group;
    } else {
      return group * dense_splits();
    }
  }

  INLINE u32 dense_splits() const { return (max(k.size - 1, 0LL) >> split_bits) + 1; }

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
        ? block / dense_splits()
        : last_item_up_to<WARP>(block, groups - 1, [&](i64 g) { return i64(first_number(g)); });

    const i64 rows = m.of(group), depth = k.of(group), columns = n.of(group);
    u32 own = block - first_number(group);
    if constexpr (M_RAGGED && N_RAGGED) across = take(own, max(tiles(columns, TILE_N), 1u));
    if constexpr (M_RAGGED) down = own; else if constexpr (N_RAGGED) across = own;
    const i64 row = i64(down) * TILE_M, column = i64(across) * TILE_N;
    const i64 first = IS_DENSE ? i64(own) << split_bits : 0;
    const bool is_spare = row >= rows || column >= columns || (first > 0 && first >= depth);

    Task task;
    task.a = a.at(group, head, row, first, rows, depth);
    task.b = b.at(group, head, first, column, depth, columns);
    task.out = out.at(group, head, row, column, rows, columns);
    task.depth = IS_DENSE ? min(depth - first, 1LL << split_bits) : depth;
    task.rows = is_spare ? 0 : min(rows - row, i64(TILE_M));
    task.columns = min(columns - column, i64(TILE_N));
    task.is_partial = task.depth < depth;
    if (task.is_partial) {
      const i64 slot = (k.start(group) >> (split_bits - 1)) + own;
      task.out = {((slot * heads + head) * rows + row) * columns + column, columns};
    }
    return task;
  }
};
