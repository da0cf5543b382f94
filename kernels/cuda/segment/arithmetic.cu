// `row OPERATOR per_item[item]` for every row, or the other way round if REFLECTED.
//
// A step on the merge path is a *unit* of VECTOR features. A thread has BATCH accesses in flight.
// Each moves a *group* of GROUP units, up to 16 bytes, which may lie in several rows and items.
//
// Macros: T, THREADS, MIN_BLOCKS, BATCH, GROUP, ONE_WIDE, OPERATOR, REFLECTED, SPAN, VECTOR.
#include "copy/pieces.cuh"
#include "copy/row_lookup.cuh"

typedef Pack<T, VECTOR> Unit;

template <int N> INLINE Pack<T, N * VECTOR> apply(Pack<T, N * VECTOR> x, const Unit (&y)[N]) {
  UNROLL for (int i = 0; i < N * VECTOR; i++) {
    const Real<T> own = widen(x.at[i]), items = widen(y[i / VECTOR].at[i % VECTOR]);
    x.at[i] = narrow<T>(REFLECTED ? items OPERATOR own : own OPERATOR items);
  }
  return x;
}

struct Operands {
  const Pieces &pieces;
  RowLookup<SPAN, ONE_WIDE> lookup;
  const T *per_piece;

  // The per-item operands of N neighbouring units of the span.
  template <int N> INLINE void fetch(int unit, Unit (&found)[N]) const {
    int piece = pieces.of(unit);
    i64 column = lookup.column_of(unit);
    UNROLL for (int i = 0; i < N; i++) {
      if (i > 0) {
        if (++column == lookup.width) column = 0;
        // Only empty items call for another search.
        if (pieces.bounds[piece + 1] <= unit + i && pieces.bounds[++piece + 1] <= unit + i) {
          piece = pieces.of(unit + i);
        }
      }
      found[i] = load<VECTOR>(per_piece + (piece * lookup.width + column) * VECTOR);
    }
  }
};

// `out` may be `values`: each element is written by the thread that read it.
extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
segment_arithmetic(T *out, const T *values, const T *per_item, const i64 *offsets, i64 items,
                   i64 row_units) {
  const Pieces pieces(MergePath{offsets, row_units}, items);
  const Coord &first = pieces.span.first;
  const Operands operands{pieces, {first.row, row_units},
                          per_item + first.item * row_units * VECTOR};
  out += first.row * VECTOR, values += first.row * VECTOR;

  // Whole groups reach from `body` up to `rest`.
  const int body = min(-pieces.lead & (GROUP - 1), pieces.rows);
  const int rest = body + ((pieces.rows - body) & -GROUP);
  constexpr int STEP = THREADS * GROUP;
  NO_UNROLL for (int base = threadIdx.x * GROUP - pieces.lead; base < rest; base += BATCH * STEP) {
    auto for_each_group = [&](auto work) {
      UNROLL for (int i = 0, unit = base; i < BATCH; i++, unit += STEP) {
        if (unit >= body && unit < rest) work(i, unit);
      }
    };
    Pack<T, GROUP * VECTOR> x[BATCH];
    Unit y[BATCH][GROUP];
    for_each_group([&](int i, int unit) { x[i] = load<GROUP * VECTOR>(values + unit * VECTOR); });
    for_each_group([&](int i, int unit) { operands.fetch(unit, y[i]); });
    for_each_group([&](int i, int unit) { store(out + unit * VECTOR, apply(x[i], y[i])); });
  }

  const int edge = threadIdx.x + (threadIdx.x < body ? 0 : rest - body);
  if (GROUP > 1 && edge < pieces.rows) {
    Unit y[1];
    operands.fetch(edge, y);
    store(out + edge * VECTOR, apply(load<VECTOR>(values + edge * VECTOR), y));
  }
}
