// How a warp writes its 16 rows of a tile.
//
// Macros: T, TILE_N.
#include "common/wgmma.cuh"
#include "matmul/sm90/tasks.cuh"

constexpr int WARP_ROWS = 16;

// Stores 16 x 16 halves. Lane i gives the address of chunk i / 16 of row i % 16.
INLINE void store_matrices(u32 address, const u32 *regs) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
               :: "r"(address), "r"(regs[0]), "r"(regs[1]), "r"(regs[2]), "r"(regs[3]) : "memory");
}

// Finished sums, rounded. They wait in registers, and leave a panel at a time while the tensor
// cores work on the next tile.
struct Results {
  typedef SharedTile<WARP_ROWS, PANEL> Buffer;
  Buffer buffer;  // This warp's own. A panel passes through it, to be stored in whole cache lines.
  i64 line_stride;
  T *corner;
  int rows = 0, columns;
  RoundedSums<T, TILE_N> halves;

  // `first_row` is the warp's. A partial result is not held: `write_partial` has written it.
  INLINE void hold(const Sums<TILE_N> &sums, T *out, const Target &target, int first_row) {
    halves.set(sums), halves.pin();
    corner = out + target.offset + first_row * line_stride;
    rows = target.is_partial ? 0 : target.rows - first_row, columns = target.columns;
  }

  INLINE void write_panel(int panel) const {
    if (rows <= 0) return;
    const int lane = threadIdx.x % WARP;
    UNROLL for (int i = 0; i < PANEL / 16; i++) {
      store_matrices(buffer.chunk_address(lane % 16, 2 * i + lane / 16),
                     halves.regs + panel * PANEL / 4 + 4 * i);
    }
    __syncwarp();
    const int column = panel * PANEL + lane % 8 * 8;
    UNROLL for (int row = lane / 8, i = 0; i < WARP_ROWS / 4; i++, row += 4) {
      const Pack<T, 8> chunk = buffer.read_chunk<T>(row, 0, lane % 8);
      if (row < rows && column < columns) store(corner + row * line_stride + column, chunk);
    }
    __syncwarp();
  }

  INLINE void write_all() {
    UNROLL for (int panel = 0; panel < TILE_N / PANEL; panel++) write_panel(panel);
    rows = 0;
  }
};

// The sums of one split of k, for `split_k.cu` to add up. `first_row` is the warpgroup's.
INLINE void write_partial(Sums<TILE_N> &sums, float *partials, int line_stride,
                          const Target &target, int first_row) {
  UNROLL for (int m = 0; m < 2; m++) {
    const int row = first_row + sums.row(m);
    float *line = partials + target.offset + i64(row) * line_stride + sums.column(0);
    UNROLL for (int n = 0; n < sums.COLUMNS; n += 2) {
      const int column = sums.first_lanes_column(n);
      if (row < target.rows && column < target.columns) {
        store(line + column, Pack<float, 2>{sums.at(m, n), sums.at(m, n + 1)});
      }
    }
  }
}
