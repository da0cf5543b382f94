// Kernels that only move data, in opaque units of UNIT_BYTES: the widest that alignment allows.
// Each thread loads BATCH units before it stores any, to keep the memory system busy.
//
// Defines: UNIT_BYTES, THREADS, BATCH, SPAN, OVERHANG = 0, Index (of gather).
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
template <class T, class ValueAt>
INLINE void fill_ragged(T *out, Line line, i64 items, ValueAt value_at) {
  __shared__ Cut cuts[2];
  __shared__ u16 bounds[SPAN + 2];
  __shared__ u16 piece_of_run[SPAN / WARP + 3];  // Of the first row in each warp's run of rows.
  if (threadIdx.x < WARP) {
    const int end = threadIdx.x / (WARP / 2);
    const Cut cut = line.cut(i64(blockIdx.x) + end, items);
    if (threadIdx.x % (WARP / 2) == 0) cuts[end] = cut;
  }
  __syncthreads();
  const Span span{cuts[0], cuts[1]};
  line.load_bounds(span, bounds);
  __syncthreads();

  auto piece_of = [&](int row, int low, int high) {
    while (low < high) {
      const int middle = (low + high + 1) / 2;
      if (bounds[middle] <= row) low = middle; else high = middle - 1;
    }
    return low;
  };
  // Runs start at multiples of 32 rows, so that each warp writes whole 32-byte sectors.
  const int rows = span.rows(), pieces = span.pieces(), lead = span.first.row % WARP;
  for (int run = threadIdx.x; run * WARP < lead + rows + WARP; run += THREADS) {
    piece_of_run[run] = piece_of(run * WARP - lead, 0, pieces - 1);
  }
  __syncthreads();

  for (int base = int(threadIdx.x) - lead; base < rows; base += BLOCK_UNITS) {
    T batch[BATCH];
    UNROLL for (int i = 0; i < BATCH; i++) {
      const int row = base + i * THREADS, run = u32(row + lead) / WARP;
      if (u32(row) >= u32(rows)) continue;
      const int p = piece_of(row, piece_of_run[run], piece_of_run[run + 1]);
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
  fill_ragged(out, Line{offsets, row_units}, items, [&](Place at) {
    return __ldg(padded + at.item * slab_units + (left ? slab_units - at.to_end : at.from_start));
  });
}

extern "C" __global__ void __launch_bounds__(THREADS)
segment_ids(i64 *out, const i64 *offsets, i64 items, int positions) {
  fill_ragged(out, Line{offsets, 1}, items,
              [&](Place at) { return positions ? at.from_start : at.item; });
}
