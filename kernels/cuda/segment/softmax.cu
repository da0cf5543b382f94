// Segmented softmax, or its logarithm if LOG. The Reducer is LogSumExp.
//
// An item that lies in one tile is read once. A split item is read twice: after `partition`, two
// kernels find its maximum and sum, and leave them in the tail slot of its chain.
//
// Macros: T, THREADS, MIN_BLOCKS, COPY_BYTES, FIXUP_THREADS, LOG, SLICE, VECTOR.
#include "segment/fixup.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
softmax_split_pieces(const T *values, Coord *scratch, i64 features, i64 spans) {
  const CarryOuts carry_outs(scratch, spans, features);
  // Tiles go in reverse, so that the last kernel finds its first rows still in the L2 cache.
  const Tile tile(carry_outs.coords, features, gridDim.x - 1 - blockIdx.x);
  carry_outs.clear_counters(tile);
  const Span &span = tile.span;
  if (!span.has_head() && !span.has_tail()) return;
  const int rows = span.rows();
  const Piece head{0, 0, int(min(span.first.after, i64(rows)))};
  const Piece tail{span.pieces() - 1, span.has_tail() ? rows - int(span.last.before) : rows, rows};
  tile.start_loading(values, head.begin, head.end);
  tile.start_loading(values, tail.begin, tail.end);
  await_copies();
  __syncthreads();
  NO_UNROLL for (int i = !span.has_head(); i <= span.has_tail(); i++) {
    tile.for_each_column(BlockTeam(), i ? tail : head, [&](auto team, Piece piece, int column) {
      const States states = fold(tile, team, piece, column);
      if (team.row() == 0 && column < tile.columns) carry_outs.keep(tile, piece, column, states);
    });
  }
}

extern "C" __global__ void __launch_bounds__(FIXUP_THREADS, 1)
softmax_fixup(Coord *scratch, i64 features, i64 spans) {
  const CarryOuts carry_outs(scratch, spans, features);
  carry_outs.fix_up([&](i64 span, Coord, i64 feature, States states) {
    store(carry_outs.tails + span * features + feature, states);
  });
}

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
softmax_tiles(T *out, const T *values, const i64 *offsets, Coord *scratch, i64 features,
              i64 spans) {
  const CarryOuts carry_outs(scratch, spans, features);
  const Tile tile(carry_outs.coords, features);

  // The totals of the head and the tail arrive with the tile, in one request for the whole block.
  __shared__ __align__(16) State totals[2][SLICE];
  for (int i = threadIdx.x; i < 2 * tile.columns; i += THREADS) {
    const int end = i >= tile.columns, column = i - end * tile.columns;
    if (!(end ? tile.span.has_tail() : tile.span.has_head())) continue;
    const i64 owner = tile.index - (end ? 0 : tile.span.first.spans_before());
    start_copy<sizeof(State)>(totals[end] + column,
                              carry_outs.tails + owner * features + tile.first_feature + column);
  }

  tile.for_each_piece(values, offsets, [&](auto team, Piece piece, int column) {
    States states;
    if (tile.is_head(piece) || tile.is_tail(piece)) {
      if (column >= tile.columns) return;
      states = load<VECTOR>(totals[!tile.is_head(piece)] + column);
    } else {
      states = fold(tile, team, piece, column);
    }
    R normaliser[VECTOR];
    UNROLL for (int v = 0; v < VECTOR; v++) {
      const State state = states.at[v];
      const R sum = fabs(state.row_max) < infinity<R>() ? state.sum : not_a_number<R>();
      normaliser[v] = LOG ? log(sum) : reciprocal(sum);
    }
    tile.for_each_row(team, piece, column, [&](Packed<VECTOR> x, int, Packed<VECTOR> &cell) {
      cell = Packed<VECTOR>::of([&](int v) {
        const R shifted = x[v] - states.at[v].row_max;
        return LOG ? shifted - normaliser[v] : exponential(shifted) * normaliser[v];
      });
    });
  });
  __syncthreads();
  tile.store<COPY_BYTES>(tile.cells, out);
}
