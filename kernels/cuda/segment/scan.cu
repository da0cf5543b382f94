// Segmented scans: running sums and products. After `partition`, two kernels find each span's
// carry-in, and the last scans the tiles. Only the rows that come before a split are read twice.
//
// Each thread takes an equal stretch of a tile's rows, and restarts at the first row of an item.
// So no total ever holds rows of two items. Results are stored OUT_COPY_BYTES at a time.
//
// Macros: T, THREADS, MIN_BLOCKS, FIXUP_THREADS, OUT_COPY_BYTES, OVERHANG, Out, Reducer, SLICE,
// SPAN, STATE_BYTES, VECTOR.
#include "segment/carries.cuh"

constexpr int ACROSS = SLICE / VECTOR, DOWN = THREADS / ACROSS;  // The threads, as a grid.
constexpr bool IN_PLACE = sizeof(Out) == sizeof(T);
static_assert(DOWN > 0 && sizeof(State) == STATE_BYTES);

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
scan_last_pieces(const T *values, Coord *scratch, i64 features, i64 spans) {
  const Carries carries(scratch, spans, features);
  // Tiles go in reverse, so that the last kernel finds its first rows still in the L2 cache.
  const Tile tile(carries.coords, features, gridDim.x - 1 - blockIdx.x);
  carries.clear_counters(tile);
  const Span &span = tile.span;
  if (span.last.before == 0) return;
  const int rows = span.rows();
  const Piece last{span.pieces() - 1, int(max(rows - span.last.before, i64(0))), rows};
  tile.start_loading(values, last.begin, last.end);
  await_copies();
  __syncthreads();
  tile.for_each_column(BlockTeam(), last, [&](auto team, Piece piece, int column) {
    const States states = fold(tile, team, piece, column);
    if (team.row() > 0 || column >= tile.columns) return;
    store(carries.slot(tile.index, tile.first_feature + column), states);
  });
}

extern "C" __global__ void __launch_bounds__(FIXUP_THREADS, 1)
scan_carries(Coord *scratch, i64 features, i64 spans) {
  Carries(scratch, spans, features).accumulate();
}

// Head flags: a bit for each row, set where an item starts. A barrier must follow each change.
struct HeadFlags {
  static constexpr int WORDS = (SPAN + OVERHANG) / 32 + 2;
  u32 words[WORDS];

  INLINE void clear() {
    for (int i = threadIdx.x; i < WORDS; i += THREADS) words[i] = 0;
  }

  INLINE void mark(const Span &span, const i64 *offsets) {
    constexpr int IN_FLIGHT = 4;
    const int pieces = span.pieces();
    offsets += span.first.item;
    NO_UNROLL
    for (int base = span.has_head() + threadIdx.x; base < pieces; base += IN_FLIGHT * THREADS) {
      u32 batch[IN_FLIGHT] = {};  // The low bits are all that a difference within a span needs.
      UNROLL for (int i = 0; i < IN_FLIGHT; i++) {
        if (base + i * THREADS < pieces) batch[i] = __ldg(offsets + base + i * THREADS);
      }
      UNROLL for (int i = 0; i < IN_FLIGHT; i++) {
        const u32 row = batch[i] - u32(span.first.row);
        if (base + i * THREADS < pieces) atomicOr(words + row / 32, 1u << row % 32);
      }
    }
  }

  INLINE u32 from(u32 row) const {
    return __funnelshift_r(words[row / 32], words[row / 32 + 1], row);
  }
};

template <int N> struct Constant { static constexpr int VALUE = N; };

// This thread's rows of the tile, in VECTOR of its features.
struct Stretch {
  int column, begin, end;

  INLINE Stretch(const Tile &tile) : column(threadIdx.x % ACROSS * VECTOR) {
    // An odd length puts neighbouring stretches in different banks. 2-byte rows go in pairs.
    constexpr int GRAIN = IN_PLACE && SLICE * sizeof(T) == 2 ? 2 : 1;
    const int rows = tile.span.rows(), length = ((rows - 1) / (DOWN * GRAIN) + 1 | 1) * GRAIN;
    begin = threadIdx.x / ACROSS * length;
    end = column < tile.columns ? min(begin + length, rows) : 0;
  }

  // Carries `running` down the rows, calling visit(cell) at each. Tells whether an item started.
  template <class Visit>
  INLINE bool scan(const T *cells, const HeadFlags &flags, States &running, Visit visit) const {
    constexpr int BATCH = VECTOR == 1 ? 8 : 4;
    u32 any_start = 0;
    auto take = [&](auto count, int row) {
      constexpr int N = decltype(count)::VALUE;
      const u32 bits = flags.from(row) & (1 << N) - 1;
      any_start |= bits;
      Pack<T, VECTOR> batch[N];
      UNROLL for (int i = 0; i < N; i++) {
        batch[i] = load<VECTOR>(cells + (row + i) * SLICE + column);
      }
      UNROLL for (int i = 0; i < N; i++) {
        UNROLL for (int v = 0; v < VECTOR; v++) {
          const State x = Reducer::of(widen(batch[i].at[v]));
          running.at[v] = bits >> i & 1 ? x : Reducer::combine(running.at[v], x);
        }
        visit((row + i) * SLICE + column);
      }
    };
    int row = begin;
    NO_UNROLL for (; row + BATCH <= end; row += BATCH) take(Constant<BATCH>(), row);
    NO_UNROLL for (; row < end; row++) take(Constant<1>(), row);
    return any_start;
  }
};

// The block's exclusive scan. `total` covers this stretch from the last start of an item in it, and
// is `complete` if it reaches back to such a start. The first stretch's includes `carry_in`.
INLINE States exclusive_total(States total, bool complete, const States &carry_in) {
  __shared__ States totals[THREADS];
  __shared__ bool are_complete[THREADS];
  // Each round doubles the stretches that a total covers; short items need few rounds.
  NO_UNROLL for (int back = ACROSS;; back *= 2) {
    store_shared(totals[threadIdx.x].at, total);
    are_complete[threadIdx.x] = complete;
    if (__syncthreads_and(complete)) break;
    if (!complete) {
      total = combine(load<VECTOR>(totals[threadIdx.x - back].at), total);
      complete = are_complete[threadIdx.x - back];
    }
    __syncthreads();
  }
  return threadIdx.x < ACROSS ? carry_in : load<VECTOR>(totals[threadIdx.x - ACROSS].at);
}

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
scan_tiles(Out *out, const T *values, const i64 *offsets, Coord *scratch, i64 features, i64 spans) {
  __shared__ HeadFlags flags;
  flags.clear();
  const Carries carries(scratch, spans, features);
  const Tile tile(carries.coords, features);
  if (tile.span.rows() == 0) return;
  tile.start_loading(values, 0, tile.span.rows());
  const Stretch stretch(tile);
  const bool first = stretch.begin == 0, idle = stretch.begin >= stretch.end;
  const States carry_in = first && !idle ? carries.carry_in(tile, stretch.column) : identity();
  flags.mark(tile.span, offsets);
  await_copies();
  __syncthreads();

  States running = carry_in;
  const bool started = stretch.scan(tile.cells, flags, running, [](int) {});
  running = exclusive_total(running, started || first || idle, carry_in);

  // Results that are wider than the values get cells of their own, from the next cache line on.
  constexpr int VALUE_LINES = ((SPAN + OVERHANG) * SLICE * sizeof(T) - 1) / CACHE_LINE + 2;
  Out *results = dynamic_shared<Out>() + tile.lead_of<Out>();
  if (!IN_PLACE) results += VALUE_LINES * CACHE_LINE / sizeof(Out);
  stretch.scan(tile.cells, flags, running, [&](int cell) {
    store_shared(results + cell, finish<Out>(running, 0, 0));
  });
  __syncthreads();
  tile.store<OUT_COPY_BYTES>(results, out);
}
