// Kernels that only move data, in opaque units of UNIT_BYTES: the widest that alignment allows.
// Each thread loads BATCH units before it stores any, to keep the memory system busy.
//
// Defines: UNIT_BYTES, THREADS, BATCH, SPAN, Index (of gather).
#include "span.cuh"

typedef Bytes<UNIT_BYTES> Unit;
constexpr int BLOCK_UNITS = THREADS * BATCH;

// Walks a thread's share of a dense (rows, width) output, with no division per step.
struct Cursor {
  i64 first_row;  // Of the block.
  int row;        // Counted from first_row.
  i64 column, width;
  int row_step, column_step;

  INLINE Cursor(i64 width) : width(width) {
    const i64 start = i64(blockIdx.x) * BLOCK_UNITS;
    first_row = start / width;
    column = start - first_row * width + threadIdx.x;
    if (width > THREADS) {
      row = row_step = 0, column_step = THREADS;
      carry();
    } else {
      row = u32(column) / u32(width), column -= row * int(width);
      row_step = THREADS / u32(width), column_step = THREADS % u32(width);
    }
  }
  INLINE void carry() {
    if (column >= width) column -= width, row++;
  }
  INLINE void advance() {
    row += row_step, column += column_step;
    carry();
  }
};

// Fills this block's part of `out` with unit_at(cursor).
template <class UnitAt>
INLINE void fill_dense(Unit *out, i64 units, Cursor cursor, UnitAt unit_at) {
  const i64 start = i64(blockIdx.x) * BLOCK_UNITS + threadIdx.x;
  const int remaining = min(units - start, i64(BLOCK_UNITS));
  Unit batch[BATCH];
  UNROLL for (int i = 0; i < BATCH; i++) {
    if (i * THREADS < remaining) batch[i] = unit_at(cursor);
    cursor.advance();
  }
  UNROLL for (int i = 0; i < BATCH; i++) {
    if (i * THREADS < remaining) out[start + i * THREADS] = batch[i];
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
gather(Unit *out, const Unit *table, const Index *index, i64 units, i64 row_units, i64 table_rows) {
  fill_dense(out, units, Cursor(row_units), [&](const Cursor &at) {
    i64 row = __ldg(index + at.first_row + at.row);
    if (row < 0) row += table_rows;
    return u64(row) < u64(table_rows) ? __ldg(table + row * row_units + at.column) : Unit{};
  });
}

// A *slab* is one item's padded rows. The shared memory holds the offsets of the block's slabs.
extern "C" __global__ void __launch_bounds__(THREADS)
pad(Unit *out, const Unit *values, const i64 *offsets, i64 items, i64 slab_units, i64 row_units,
    u64 fill_low, u64 fill_high, int left) {
  extern __shared__ i64 starts[];
  const Cursor cursor(slab_units);
  const int slabs = slab_units >= BLOCK_UNITS ? 2 : (BLOCK_UNITS - 1) / u32(slab_units) + 2;
  for (int i = threadIdx.x; i <= slabs && cursor.first_row + i <= items; i += THREADS) {
    starts[i] = __ldg(offsets + cursor.first_row + i) * row_units;
  }
  __syncthreads();
  const Unit fill = bit_cast<Unit>(Pack<u64, 2>{fill_low, fill_high});
  fill_dense(out, items * slab_units, cursor, [&](const Cursor &at) {
    const i64 start = starts[at.row], kept = min(starts[at.row + 1] - start, slab_units);
    const i64 place = left ? at.column - (slab_units - kept) : at.column;
    return u64(place) < u64(kept) ? __ldg(values + start + place) : fill;
  });
}

// Where a row lies: in which item, and how far from that item's start and its end.
struct Place {
  i64 item, from_start, to_end;
};

// Fills this block's span of a ragged `out` with value_at(place).
template <class T, class ValueAt> INLINE void fill_ragged(T *out, Line line, ValueAt value_at) {
  __shared__ u16 bounds[SPAN + 2];
  const Span span = line.span(blockIdx.x);
  line.load_bounds(span, bounds);
  __syncthreads();
  const int rows = span.rows(), pieces = span.pieces();
  const int widest_step = pieces > 1 ? 1 << (31 - __clz(pieces - 1)) : 0;
  // Stepping back to a multiple of 32 rows makes each warp write whole 32-byte sectors.
  for (int base = int(threadIdx.x) - int(span.first.row % WARP); base < rows; base += BLOCK_UNITS) {
    int piece[BATCH] = {};
    for (int step = widest_step; step > 0; step /= 2) {
      UNROLL for (int i = 0; i < BATCH; i++) {
        const int probe = min(piece[i] + step, pieces - 1);
        if (bounds[probe] <= base + i * THREADS) piece[i] = probe;
      }
    }
    T batch[BATCH];
    UNROLL for (int i = 0; i < BATCH; i++) {
      const int row = base + i * THREADS, p = piece[i];
      if (u32(row) >= u32(rows)) continue;
      batch[i] = value_at(Place{span.first.item + p,
                                row - bounds[p] + (p == 0 ? span.first.before : 0),
                                bounds[p + 1] - row + (p == pieces - 1 ? span.last.after : 0)});
    }
    UNROLL for (int i = 0; i < BATCH; i++) {
      const int row = base + i * THREADS;
      if (u32(row) < u32(rows)) out[span.first.row + row] = batch[i];
    }
  }
}

// Units stand in for rows, so that spans are equal however wide a row is.
extern "C" __global__ void __launch_bounds__(THREADS)
unpad(Unit *out, const Unit *padded, const i64 *offsets, i64 items, i64 slab_units, i64 row_units,
      int left) {
  fill_ragged(out, Line{offsets, items, row_units, SPAN, 0}, [&](Place at) {
    return __ldg(padded + at.item * slab_units + (left ? slab_units - at.to_end : at.from_start));
  });
}

extern "C" __global__ void __launch_bounds__(THREADS)
segment_ids(i64 *out, const i64 *offsets, i64 items, int positions) {
  fill_ragged(out, Line{offsets, items, 1, SPAN, 0},
              [&](Place at) { return positions ? at.from_start : at.item; });
}
