// A gradient in the registers of a consumer of the backward pass.
//
// Macros: T, HEAD, TILE.
#include "attention/sm90/backward_loader.cuh"

// For 64 rows, the sum over all tiles of `factors` times a walked operand.
struct Gradient {
  RoundedSums<T, TILE> factors;
  Sums<HEAD> sums;

  INLINE void pin() { factors.pin(), sums.pin(); }
  INLINE void clear() {
    sums.for_each([](float &x, int, int) { x = 0; });
  }
  INLINE void start_adding(WalkedTile tile) {
    UNROLL for (int i = 0; i < TILE / 16; i++) multiply(sums, factors, i, tile.over_rows(i), true);
  }

  // The consumer's rows start at `first_row`.
  INLINE void write(T *to, float scale, const AttentionParams &params, const Task &task,
                    int first_row) {
    // A hidden NaN or inf spoils a whole row, or one feature in every row.
    float probe = 0;
    UNROLL for (int n = 0; n < sums.COLUMNS; n++) probe = fmaf(sums.at(0, n), 0, probe);
    const i64 start = TRANSPOSED ? task.k_start : task.q_start;
    const int heads = TRANSPOSED ? params.key_heads : params.heads;
    UNROLL for (int m = 0; m < 2; m++) {
      const int row = first_row + sums.row(m);
      const bool exists = row < task.geometry.rows;
      T *features = to + ((start + row) * heads + task.head) * HEAD;
      sums.put_row<T>(m, scale, [&](int column, Pack<T, 8> chunk) {
        if (exists) store(features + column, chunk);
      });
      if (exists && fmaf(sums.at(m, 0), 0, probe) != 0) flag_for_redo(params, task);
    }
    __syncwarp();
  }
};
