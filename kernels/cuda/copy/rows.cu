// Kernels that only move data, in opaque *units* of UNIT_BYTES: the widest that alignment allows.
// Each thread loads BATCH units before it stores any, to keep the memory system busy.
// Macros: THREADS, MIN_BLOCKS, BATCH, Index, UNIT_BYTES.
#include "copy/pieces.cuh"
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

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
gather(Unit *out, const Unit *table, const Index *index, i64 units, i64 row_units, i64 table_rows) {
  const auto lookup = block_lookup(row_units);
  fill_dense(out, units, [&](int unit) {
    const int at = lookup.row_of(unit);
    i64 row = __ldg(index + lookup.first_row + at);
    if (row < 0) row += table_rows;
    if (u64(row) >= u64(table_rows)) return Unit{};
    return __ldg(table + row * row_units + (unit - lookup.start_of(at)));
  });
}

// The window's units from `begin` up to `end` are not padding. Unit u is at values[source + u].
struct alignas(16) Run {
  i64 source;
  int begin, end;
};

// A *slab* is one item's padded rows. The shared memory holds a Run for each slab in the window.
extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
pad(Unit *out, const Unit *values, const i64 *offsets, i64 items, i64 slab_units, i64 row_units,
    u64 fill_low, u64 fill_high, int left) {
  extern __shared__ Run runs[];
  const auto lookup = block_lookup(slab_units);
  const int slabs = min(i64(lookup.row_of(BLOCK_UNITS - 1) + 1), items - lookup.first_row);
  offsets += lookup.first_row;
  for (int base = threadIdx.x / WARP * WARP; base < slabs; base += THREADS) {
    // Each lane's end is the next lane's start, so that the offsets are read once.
    const int lane = threadIdx.x % WARP, slab = base + lane;
    const i64 start = slab <= slabs ? __ldg(offsets + slab) : 0;
    i64 stop = __shfl_down_sync(ALL_LANES, start, 1);
    if (slab >= slabs) continue;
    if (lane == WARP - 1) stop = __ldg(offsets + slab + 1);
    const i64 kept = min((stop - start) * row_units, slab_units);
    const i64 begin = lookup.start_of(slab) + (left ? slab_units - kept : 0);
    auto clamp = [](i64 unit) { return int(min(max(unit, i64(0)), i64(BLOCK_UNITS))); };
    runs[slab] = {start * row_units - begin, clamp(begin), clamp(begin + kept)};
  }
  __syncthreads();
  const Unit fill = bit_cast<Unit>(Pack<u64, 2>{fill_low, fill_high});
  fill_dense(out, items * slab_units, [&](int unit) {
    const Run run = load<1>(runs + lookup.row_of(unit)).at[0];
    return unit >= run.begin && unit < run.end ? __ldg(values + run.source + unit) : fill;
  });
}

// Fills this block's span of a ragged `out` with value_at(piece, row).
template <class T, class ValueAt>
INLINE void fill_ragged(T *out, const Pieces &pieces, ValueAt value_at) {
  const int rows = pieces.rows, lane = threadIdx.x % WARP;
  out += pieces.span.first.row;
  NO_UNROLL for (int base = threadIdx.x - pieces.lead; base < rows; base += BLOCK_UNITS) {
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

// A step on the path is a unit, not a row, so that spans are equal however wide a row is.
extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
unpad(Unit *out, const Unit *padded, const i64 *offsets, i64 items, i64 slab_units, i64 row_units,
      int left) {
  const Pieces pieces(MergePath{offsets, row_units}, items);
  const Span &span = pieces.span;
  // An item starts with its slab, or ends with it if `left`. So rows count from that bound of their
  // piece. It is the item's own bound too, except where the span cuts the item.
  const u16 *anchors = pieces.bounds + left;
  const Unit *slabs = padded + (span.first.item + left) * slab_units;
  const Unit *shifted = slabs + (left ? -span.last.after : span.first.before);
  const int cut = left ? pieces.count - 1 : 0;
  fill_ragged(out, pieces, [&](int piece, int row) {
    const Unit *slab = (piece == cut ? shifted : slabs) + u32(piece) * slab_units;
    return __ldg(slab + (row - anchors[piece]));
  });
}

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
segment_ids(i64 *out, const i64 *offsets, i64 items, int positions) {
  const Pieces pieces(MergePath{offsets, 1}, items);
  fill_ragged(out, pieces, [&](int piece, int row) {
    return positions ? pieces.from_item_start(piece, row) : pieces.span.first.item + piece;
  });
}
