// Segment softmax. An item that lies in one tile is read once. A split item is read twice: the
// first two kernels find its maximum and sum, and leave them in the tail slot of its chain.
//
// Defines: those of fold.cuh with Reducer = LogSumExp, and LOG.
#include "fold.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
softmax_split_pieces(const T *values, const i64 *offsets, u8 *scratch, i64 items, i64 features,
                     i64 spans, int span_length, int overhang, int slice) {
  const Line line{offsets, items, 1, span_length, overhang};
  const Tile tile(line, features, slice);
  const Partials partials(scratch, spans, features);
  partials.record_chain(line, tile);
  const Span &span = tile.span;
  const int rows = span.rows();
  const Piece head{0, 0, int(min(span.first.after, i64(rows)))};
  const Piece tail{span.pieces() - 1, span.has_tail() ? rows - int(span.last.before) : rows, rows};
  tile.start_loading(values, head.begin, head.end);
  tile.start_loading(values, tail.begin, tail.end);
  await_copies();
  __syncthreads();
  const Piece piece = threadIdx.x < WARP ? head : tail;
  if (threadIdx.x >= 2 * WARP || piece.begin == piece.end) return;
  tile.for_each_column(Team<WARP_ROWS>(), piece, [&](auto team, Piece, int column) {
    const States states = fold(tile, team, piece, column);
    if (team.row() == 0 && column >= 0) partials.keep(tile, piece, column, states);
  });
}

extern "C" __global__ void __launch_bounds__(JOIN_THREADS)
softmax_chains(u8 *scratch, i64 features, i64 spans) {
  const Partials partials(scratch, spans, features);
  partials.join([&](i64 span, i64, i64 feature, State state) {
    store(partials.tails + span * features + feature, Pack<State, 1>{{state}});
  });
}

extern "C" __global__ void __launch_bounds__(THREADS)
softmax_tiles(T *out, const T *values, const i64 *offsets, u8 *scratch, i64 items, i64 features,
              i64 spans, int span_length, int overhang, int slice) {
  const Line line{offsets, items, 1, span_length, overhang};
  const Tile tile(line, features, slice);
  const Partials partials(scratch, spans, features);
  tile.load(line, values);
  tile.for_each_piece([&](auto team, Piece piece, int column) {
    States states;
    if (tile.is_head(piece) || tile.is_tail(piece)) {
      if (column < 0) return;
      const i64 owner = tile.is_head(piece) ? line.owner_of_head(tile.span, tile.index) : tile.index;
      states = load<VECTOR>(partials.tails + owner * features + tile.first_feature + column);
    } else {
      states = fold(tile, team, piece, column);
    }
    R normaliser[VECTOR];
    UNROLL for (int v = 0; v < VECTOR; v++) {
      const State state = states.at[v];
      const R sum = fabs(state.top) < infinity<R>() ? state.sum : not_a_number<R>();
      normaliser[v] = LOG ? log(sum) : 1 / sum;
    }
    tile.for_each_row(team, piece, column, [&](T *cell, int) {
      auto x = load<VECTOR>(cell);
      UNROLL for (int v = 0; v < VECTOR; v++) {
        const R shifted = widen(x.at[v]) - states.at[v].top;
        x.at[v] = narrow<T>(LOG ? shifted - normaliser[v] : exponential(shifted) * normaliser[v]);
      }
      store(cell, x);
    });
  });
  __syncthreads();
  tile.store(out);
}
