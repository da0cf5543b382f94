// A warp's part of a tile, on tensor cores.
// Macros: T, TILE_K, WARPS_M, WARPS_N.
#include "matmul/panel.cuh"

template <class Left, class Right> struct TensorCoreSums {
  static constexpr int DOWN = Left::WIDTH / WARPS_M / 16, ACROSS = Right::WIDTH / WARPS_N / 16;
  static constexpr int RUN = 2;
  const u32 first_row, first_column;
  WarpSums<float, DOWN, ACROSS> sums;

  INLINE void add_product(u8 *left_panel, u8 *right_panel) {
    const typename Left::Rows left{left_panel};
    const typename Right::Rows right{right_panel};
    UNROLL for (int k = 0; k < TILE_K / 16; k++) {
      Fragment b[ACROSS];
      UNROLL for (int j = 0; j < ACROSS; j++) {
        const u32 n = first_column / 16 + j;
        b[j] = Right::ALONG_K ? right.right_transposed(n, k) : right.right(k, n);
      }
      UNROLL for (int i = 0; i < DOWN; i++) {
        const u32 m = first_row / 16 + i;
        const Fragment a = Left::ALONG_K ? left.left(m, k) : left.left_transposed(k, m);
        UNROLL for (int j = 0; j < ACROSS; j++) mma<T>(sums.blocks[i][j], a, b[j]);
      }
    }
  }

  // Calls visit(row, column, run) on each RUN neighbouring sums that this thread has.
  template <class Visit> INLINE void for_each_run(Visit visit) {
    UNROLL for (int i = 0; i < sums.ROWS; i++) {
      UNROLL for (int j = 0; j < sums.COLUMNS; j += RUN) {
        const Pack<float, RUN> run = {{sums.at(i, j), sums.at(i, j + 1)}};
        visit(first_row + sums.row(i), first_column + sums.column(j), run);
      }
    }
  }
};
