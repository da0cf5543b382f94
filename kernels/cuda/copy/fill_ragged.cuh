// Fills a ragged output. Each thread finds BATCH values before it stores any.
// Macros: THREADS, BATCH.
#include "copy/pieces.cuh"

// Fills this block's span of a ragged `out` with value_at(piece, row).
template <class T, class ValueAt>
INLINE void fill_ragged(T *out, const Pieces &pieces, ValueAt value_at) {
  const int rows = pieces.rows, lane = threadIdx.x % WARP;
  out += pieces.span.first.row;
  NO_UNROLL
  for (int base = threadIdx.x - pieces.lead; base < rows; base += THREADS * BATCH) {
    const int run = u32(base + pieces.lead) / WARP;
    T batch[BATCH];
    UNROLL for (int i = 0, row = base; i < BATCH; i++, row += THREADS) {
      if (u32(row) < u32(rows)) batch[i] = value_at(pieces.of(run + i * THREADS / WARP, lane), row);
    }
    UNROLL for (int i = 0, row = base; i < BATCH; i++, row += THREADS) {
      if (u32(row) < u32(rows)) (out + base)[i * THREADS] = batch[i];
    }
  }
}
