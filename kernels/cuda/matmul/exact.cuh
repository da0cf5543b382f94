// A warp's part of a tile, by plain multiply-adds in the order of k. Its lanes form a grid, with
// LANES_M of them down the rows.
// Macros: LANES_M, TILE_K, WARPS_M, WARPS_N.
#include "matmul/panel.cuh"

constexpr int VECTOR = 16 / sizeof(Sum);

// A thread's rows of the left operand, or columns of the right. LANES lanes take them in turn, RUN
// at a time. A RUN is more than 1 where they are contiguous, so that one access reads it.
template <class Operand, int WARPS, int LANES> struct Strip {
  static constexpr int COUNT = Operand::WIDTH / WARPS / LANES;
  static constexpr int RUN = Operand::ALONG_K ? 1 : smaller(COUNT, VECTOR);
  const u32 first;

  INLINE Strip(u32 warp_first, u32 lane) : first(warp_first + lane * RUN) {}
  INLINE static int distance(int i) { return i / RUN * RUN * LANES + i % RUN; }

  // Reads VECTOR steps of k.
  INLINE void read(u8 *panel, int k, Sum (&values)[COUNT][VECTOR]) const {
    const u32 own = Operand::ALONG_K ? Operand::offset(first, 0) : Operand::offset(0, first);
    UNROLL for (int i = 0; i < COUNT; i += RUN) {
      if constexpr (Operand::ALONG_K) {
        const auto got = load<VECTOR>(Operand::at(panel, own, distance(i), k));
        UNROLL for (int d = 0; d < VECTOR; d++) values[i][d] = widen(got.at[d]);
      } else {
        UNROLL for (int d = 0; d < VECTOR; d++) {
          const auto got = load<RUN>(Operand::at(panel, own, k + d, distance(i)));
          UNROLL for (int e = 0; e < RUN; e++) values[i + e][d] = widen(got.at[e]);
        }
      }
    }
  }
};

template <class Left, class Right> struct ExactSums {
  static constexpr int LANES_N = WARP / LANES_M;
  typedef Strip<Left, WARPS_M, LANES_M> Rows;
  typedef Strip<Right, WARPS_N, LANES_N> Columns;
  static constexpr int RUN = Columns::RUN;
  const u32 first_row, first_column;
  const Rows rows{first_row, threadIdx.x % WARP / LANES_N};
  const Columns columns{first_column, threadIdx.x % LANES_N};
  Sum sums[Rows::COUNT][Columns::COUNT] = {};

  INLINE void add_product(u8 *left_panel, u8 *right_panel) {
    UNROLL for (int k = 0; k < TILE_K; k += VECTOR) {
      Sum a[Rows::COUNT][VECTOR], b[Columns::COUNT][VECTOR];
      rows.read(left_panel, k, a);
      columns.read(right_panel, k, b);
      UNROLL for (int d = 0; d < VECTOR; d++) {
        UNROLL for (int i = 0; i < Rows::COUNT; i++) {
          UNROLL for (int j = 0; j < Columns::COUNT; j++) sums[i][j] += a[i][d] * b[j][d];
        }
      }
    }
  }

  // Calls visit(row, column, run) on each RUN neighbouring sums that this thread has.
  template <class Visit> INLINE void for_each_run(Visit visit) const {
    UNROLL for (int i = 0; i < Rows::COUNT; i++) {
      UNROLL for (int j = 0; j < Columns::COUNT; j += RUN) {
        Pack<Sum, RUN> run;
        UNROLL for (int e = 0; e < RUN; e++) run.at[e] = sums[i][j + e];
        visit(rows.first + Rows::distance(i), columns.first + Columns::distance(j), run);
      }
    }
  }
};
