// A warp's part of a tile of a product, on tensor cores.
#include "matmul/tiles.cuh"

template <class Left, class Right> struct TensorCoreSums {
  static constexpr int DOWN = Left::WIDTH / WARPS_M / 16, ACROSS = Right::WIDTH / WARPS_N / 16;
  static constexpr int RUN = 2;
  const u32 first_row, first_column;
  Accumulator sums[DOWN][ACROSS][2] = {};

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
        UNROLL for (int j = 0; j < ACROSS; j++) mma<T>(sums[i][j], a, b[j]);
      }
    }
  }

  // Calls visit(row, column, run) on each RUN neighbouring sums that this thread has.
  template <class Visit> INLINE void each_run(Visit visit) const {
    const int lane = threadIdx.x % WARP;
    const int row = first_row + lane / 4, column = first_column + lane % 4 * RUN;
    UNROLL for (int i = 0; i < 2 * DOWN; i++) {
      UNROLL for (int j = 0; j < 2 * ACROSS; j++) {
        const float *pair = sums[i / 2][j / 2][j % 2] + i % 2 * RUN;
        visit(row + 8 * i, column + 8 * j, Pack<float, RUN>{{pair[0], pair[1]}});
      }
    }
  }

  INLINE static Pack<T, RUN> rounded(Pack<float, RUN> run) {
    return bit_cast<Pack<T, RUN>>(pack_pair<T>(run.at[0], run.at[1]));
  }
};
