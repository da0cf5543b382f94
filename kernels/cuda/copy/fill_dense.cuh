// Fills a dense output with opaque *units* of UNIT_BYTES: the widest that alignment allows.
// Each thread loads BATCH units before it stores any, to keep the memory system busy.
// Macros: THREADS, BATCH, UNIT_BYTES.
#include "copy/row_lookup.cuh"

typedef Bytes<UNIT_BYTES> Unit;
constexpr int BLOCK_UNITS = THREADS * BATCH;

// This block's units of a dense (rows, width) output.
INLINE RowLookup<BLOCK_UNITS> block_lookup(i64 width) {
  return {i64(blockIdx.x) * BLOCK_UNITS, width};
}

// Fills this block's window of `out` with unit_at(unit).
template <class UnitAt> INLINE void fill_dense(Unit *out, i64 units, UnitAt unit_at) {
  const i64 start = i64(blockIdx.x) * BLOCK_UNITS;
  const int count = min(units - start, i64(BLOCK_UNITS)), first = threadIdx.x;
  Unit batch[BATCH];
  UNROLL for (int i = 0; i < BATCH; i++) {
    if (first + i * THREADS < count) batch[i] = unit_at(first + i * THREADS);
  }
  out += start + first;
  UNROLL for (int i = 0; i < BATCH; i++) {
    if (first + i * THREADS < count) out[i * THREADS] = batch[i];
  }
}
