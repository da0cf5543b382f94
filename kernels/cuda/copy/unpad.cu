// Copies items out of a padded array, in opaque units of UNIT_BYTES. A *slab* is one item's padded
// rows.
// Macros: THREADS, MIN_BLOCKS, UNIT_BYTES.
#include "copy/fill_ragged.cuh"

typedef Bytes<UNIT_BYTES> Unit;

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
