// Segmented reductions. With ONE_LAUNCH this kernel does everything. Otherwise `partition` runs
// before it, and `reduce_fixup` after. STRETCH is 0 unless the items are short and of scalars.
// Macros: T, THREADS, MIN_BLOCKS, ONE_LAUNCH, Out, Reducer, STRETCH.
#include "segment/results.cuh"

#if STRETCH
#include "segment/stretch.cuh"

// The scan leaves each piece's state at its last row. Then a thread for each piece collects it.
INLINE void reduce_stretches(const Tile &tile, const T *values, const i64 *offsets,
                             StartFlags &flags, const Results &results) {
  u16 *bounds = tile.bounds + STRETCH * sizeof(T) / sizeof(u16);  // Behind the last stretch.
  const Stretch stretch(tile, values, offsets, flags,
                        [&](int piece, u32 row) { bounds[piece] = row; });
  State *states = stretch.workspace<State>(), *own = states + threadIdx.x * STRETCH;
  State running = Reducer::start();
  if (stretch.has_rows) {
    UNROLL for (int first = 0; first < STRETCH; first += CHUNK) {
      const auto x = Packed<CHUNK>::read(stretch.cells() + first);
      Pack<State, CHUNK> so_far;
      UNROLL for (int i = 0; i < CHUNK; i++) {
        Reducer::add(running, x[i], 0);
        so_far.at[i] = running;
        if (stretch.ends & 1u << (first + i)) running = Reducer::start();
      }
      store_shared(own + first, so_far);
    }
  }
  auto combine = [](State a, State b) { return Reducer::combine(a, b); };
  const State carry = stretch.carry_in(running, Reducer::start(), combine);
  if (stretch.has_rows && stretch.ends) {
    State &first = own[__ffs(stretch.ends) - 1];
    first = combine(carry, first);
  }
  __syncthreads();

  const State *up_to = states + stretch.lead - 1;
  auto state_of = [&](Piece piece) {
    return States{piece.rows() ? up_to[piece.end] : Reducer::start()};
  };
  auto piece_at = [&](int i) { return Piece{i, bounds[i], bounds[i + 1]}; };
  const Span &span = tile.span;
  const int whole = span.pieces() - span.has_tail();
  for (int i = span.has_head() + threadIdx.x; i < whole; i += THREADS) {
    results.put_whole(piece_at(i), 0, state_of(piece_at(i)));
  }
  if (threadIdx.x == 0 ? span.has_head() : threadIdx.x == 1 && span.has_tail()) {
    const Piece split = piece_at(threadIdx.x ? whole : 0);
    results.put(RowTeam(), split, 0, state_of(split));
  }
}
#endif

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
reduce_tiles(Out *out, const T *values, const i64 *offsets, Coord *scratch, i64 features, i64 spans,
             i64 items, u64 empty_bits, double ddof) {
#if STRETCH
  __shared__ StartFlags flags;
  flags.clear();
#endif
  Tile tile(blockIdx.x, features);
  const Span &span = ONE_LAUNCH ? MergePath{offsets, 1}.find_span(tile.index, spans, items)
                                : tile.listed_span(scratch);
  tile.cover(span);
  const Results results(tile, CarryOuts(tile, scratch, spans), out, empty_bits, ddof);
#if STRETCH
  reduce_stretches(tile, values, offsets, flags, results);
#else
  tile.for_each_piece(values, offsets, [&](auto team, Piece piece, int column) {
    results.put(team, piece, column, fold(tile, team, piece, column));
  });
#endif
  if (ONE_LAUNCH) results.fix_up(span);
}
