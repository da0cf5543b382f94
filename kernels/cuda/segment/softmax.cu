// Segmented softmax, or its logarithm if LOG. The Reducer is LogSumExp.
//
// An item is read once if it lies in one tile, or if it fits in the strips of strip.cuh. Any other
// is split, and read twice. STRETCH is 0 unless the items are short and of scalars. STRIP_ROWS is 0
// unless they are longer and their rows are wide.
//
// With ONE_LAUNCH, `softmax_tiles` has two blocks for each tile, and does everything. Otherwise
// `partition` runs before it, and `softmax_split_items` after, which takes GROUP spans to a block.
//
// Macros: T, THREADS, MIN_BLOCKS, COPY_BYTES, GROUP, LOG, ONE_LAUNCH, SPAN, STRETCH, STRIP_ROWS.
#include "segment/normalise.cuh"

#if STRIP_ROWS
#include "segment/strip.cuh"
constexpr int LONGEST_IN_STRIPS = Strip::LONGEST;
#else
constexpr int LONGEST_IN_STRIPS = 0;
#endif

#if STRETCH
#include "segment/stretch.cuh"

// An infinite maximum makes some difference NaN, and with it the sum.
INLINE void softmax_of_stretches(const Tile &tile, const T *values, const i64 *offsets,
                                 StartFlags &flags) {
  const Stretch stretch(tile, values, offsets, flags, [](int, u32) {});
  T *cells = stretch.cells();
  R *terms = stretch.workspace<R>() + threadIdx.x * STRETCH;
  R totals[STRETCH] = {};
  auto for_each_chunk = [&](auto work) {
    if (!stretch.has_rows) return;
    UNROLL for (int first = 0; first < STRETCH; first += CHUNK) work(first);
  };

  for_each_chunk([&](int first) {
    const auto x = Packed<CHUNK>::read(cells + first);
    UNROLL for (int i = 0; i < CHUNK; i++) totals[first + i] = x[i];
  });
  stretch.spread_totals(totals, -infinity<R>(), [](R a, R b) { return fmax(a, b); });
  for_each_chunk([&](int first) {
    const auto x = Packed<CHUNK>::read(cells + first);
    Pack<R, CHUNK> kept;
    UNROLL for (int i = 0; i < CHUNK; i++) {
      const R shifted = x[i] - totals[first + i];
      totals[first + i] = exponential(shifted);
      kept.at[i] = LOG ? shifted : totals[first + i];
    }
    store_shared(terms + first, kept);
  });
  stretch.spread_totals(totals, R(0), [](R a, R b) { return a + b; });
  for_each_chunk([&](int first) {
    const auto kept = load<CHUNK>(terms + first);
    *reinterpret_cast<Packed<CHUNK> *>(cells + first) = Packed<CHUNK>::of([&](int i) {
      const R normaliser = normaliser_of(totals[first + i]);
      return LOG ? kept.at[i] - normaliser : kept.at[i] * normaliser;
    });
  });
}
#endif

// The span without its head and its tail.
INLINE Span whole_items(const Span &span) {
  const Coord &first = span.first, &last = span.last;
  if (last.before > SPAN) return {};
  return {{first.item + span.has_head(), first.row + first.after},
          {last.item, last.row - last.before}};
}

// Calls visit(chain, place) for the head and the tail of span `index`, if it has them: either for
// those whose items fit in strips, or for the others.
template <class Visit>
INLINE void for_each_end(const Span &span, i64 index, bool in_strips, Visit visit) {
  NO_UNROLL for (int tail = !span.has_head(); tail <= span.has_tail(); tail++) {
    const Coord &at = tail ? span.last : span.first;
    if ((at.before + at.after <= LONGEST_IN_STRIPS) != in_strips) continue;
    const Chain chain(span, index, tail);
    visit(chain, u32(index) - chain.owner);
  }
}

// From sm_100 on, the same code needs more registers, or it spills.
constexpr int BLOCKS = __CUDA_ARCH__ >= 1000 ? MIN_BLOCKS * 3 / 4 : MIN_BLOCKS;

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
softmax_tiles(T *out, const T *values, const i64 *offsets, Coord *scratch, i64 features, i64 spans,
              i64 items) {
#if STRETCH
  __shared__ StartFlags flags;
  flags.clear();
#endif
  Tile tile(blockIdx.x, features);
  // A tile's second block works only on its head and its tail.
  const bool is_second = ONE_LAUNCH && tile.index >= spans;
  if (is_second) tile.index -= spans;
  const Span &span = ONE_LAUNCH ? MergePath{offsets, 1}.find_span(tile.index, spans, items)
                                : tile.listed_span(scratch);

  tile.cover(whole_items(span));
  if (!is_second && tile.span.rows() > 0) {
#if STRETCH
    softmax_of_stretches(tile, values, offsets, flags);
#else
    tile.for_each_piece(values, offsets, [&](auto team, Piece piece, int column) {
      normalise(tile, team, piece, column, fold(tile, team, piece, column));
    });
#endif
    __syncthreads();
    tile.store<COPY_BYTES>(tile.cells, out);
  }

#if STRIP_ROWS
  for_each_end(span, tile.index, true, [&](const Chain &chain, u32 place) {
    // The item's blocks deal its strips out among themselves.
    constexpr int PER_TILE = ONE_LAUNCH ? 2 : 1;
    const Strip strip(chain.rows);
    const i64 first = chain.first_row * tile.features + tile.first_feature;
    int i = place * PER_TILE + (ONE_LAUNCH && !is_second);
    NO_UNROLL for (; i < strip.per_slice(); i += chain.length * PER_TILE) {
      strip.softmax(out, values, first + i * strip.columns(), tile.features);
    }
  });
#endif

  for_each_end(span, tile.index, false, [&](const Chain &chain, u32 place) {
    const SplitPieces pieces{tile, CarryOuts(tile, scratch, spans), out, values};
    if (ONE_LAUNCH) pieces.take_turn(chain);
    else pieces.measure(chain, place);
  });
}

#if !ONE_LAUNCH
// Most spans have nothing left to do. The last go first, as the L2 cache may still hold their rows.
extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
softmax_split_items(T *out, const T *values, Coord *scratch, i64 features, i64 spans) {
  __shared__ Coord coords[GROUP + 1];
  Tile tile(gridDim.x - 1 - blockIdx.x, features);
  const i64 first = tile.index * GROUP;
  if (threadIdx.x <= GROUP) coords[threadIdx.x] = scratch[min(first + threadIdx.x, spans)];
  __syncthreads();
  const SplitPieces pieces{tile, CarryOuts(tile, scratch, spans), out, values};
  NO_UNROLL for (int i = 0; i < GROUP; i++) {
    const Span &span = *reinterpret_cast<const Span *>(coords + i);
    for_each_end(span, first + i, false, [&](const Chain &chain, u32 place) {
      pieces.normalise(chain, place, [] {});
    });
  }
}
#endif
