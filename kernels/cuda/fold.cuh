// Reducing pieces, and then the items that were split into several.
//
// A split item leaves a partial state in the tail slot of the span where it starts, and in the
// head slots of the spans after that. A later kernel joins each such *chain* in a fixed order,
// which keeps results the same from run to run.
//
// Defines: those of tile.cuh, Reducer, STATE_BYTES, MIN_BLOCKS, JOIN_THREADS, JOIN_LANES.
#include "reducers.cuh"
#include "tile.cuh"

typedef Reducer::State State;
typedef Pack<State, VECTOR> States;
static_assert(sizeof(State) <= STATE_BYTES, "the launcher allocates STATE_BYTES for each");

INLINE void combine_into(States &states, const States &more) {
  UNROLL for (int v = 0; v < VECTOR; v++) states.at[v] = Reducer::combine(states.at[v], more.at[v]);
}

// One pass over a piece. Every thread of the team gets the result.
template <class Pass, class SomeTeam, class Term>
INLINE auto sweep(const Tile &tile, SomeTeam team, Piece piece, int column, Term term) {
  Pack<typename Pass::State, VECTOR> states;
  UNROLL for (auto &state : states.at) state = Pass::start();
  const i64 to_item_row = (piece.index == 0 ? tile.span.first.before : 0) - piece.begin;
  tile.for_each_row(team, piece, column, [&](Pack<T, VECTOR> x, int row, T *) {
    UNROLL for (int v = 0; v < VECTOR; v++) {
      Pass::add(states.at[v], term(widen(x.at[v]), v), row + to_item_row);
    }
  });
  team.share(states, [](auto a, auto b) { return Pass::combine(a, b); });
  return states;
}

// The state of a piece, in every thread of its team.
template <class SomeTeam, class Op = Reducer>
INLINE States fold(const Tile &tile, SomeTeam team, Piece piece, int column) {
  auto unchanged = [](Wide x, int) { return x; };
  if constexpr (Op::PASSES == 1) {
    return sweep<Op>(tile, team, piece, column, unchanged);
  } else {
    const auto scouted = sweep<typename Op::Scout>(tile, team, piece, column, unchanged);
    R pivots[VECTOR];
    UNROLL for (int v = 0; v < VECTOR; v++) pivots[v] = Op::pivot(scouted.at[v], piece.rows());
    const auto sums = sweep<typename Op::AboutPivot>(tile, team, piece, column,
                                                     [&](Wide x, int v) { return R(x) - pivots[v]; });
    States states;
    UNROLL for (int v = 0; v < VECTOR; v++) {
      states.at[v] = Op::state(scouted.at[v], pivots[v], sums.at[v], piece.rows());
    }
    return states;
  }
}

// The scratch memory: the cuts around the spans, then their tail slots, then their head slots.
// The last span has no tail and the first no head, so neither slot takes any room.
struct Partials {
  const Cut *cuts;
  State *tails, *heads;
  i64 spans, features;

  INLINE Partials(Cut *scratch, i64 spans, i64 features)
      : cuts(scratch), spans(spans), features(features) {
    tails = reinterpret_cast<State *>(scratch + spans + 1);
    heads = tails + (spans - 2) * features;
  }

  INLINE void keep(const Tile &tile, Piece piece, int column, States states) const {
    State *slots = tile.is_head(piece) ? heads : tails;
    store(slots + tile.index * features + tile.first_feature + column, states);
  }

  // Joins into `states` every `step`-th head of spans `first` to `last`.
  INLINE void add_heads(States &states, i64 feature, i64 first, i64 last, int step) const {
    constexpr int IN_FLIGHT = sizeof(States) <= 16 ? 8 : sizeof(States) <= 32 ? 4 : 2;
    const State *head = heads + first * features + feature;
    const i64 stride = step * features;
    _Pragma("unroll 1")
    for (int left = last - first; left >= 0; left -= IN_FLIGHT * step, head += IN_FLIGHT * stride) {
      States batch[IN_FLIGHT];
      UNROLL for (int i = 0; i < IN_FLIGHT; i++) {
        if (i * step <= left) batch[i] = load<VECTOR>(head + i * stride);
      }
      UNROLL for (int i = 0; i < IN_FLIGHT; i++) {
        if (i * step <= left) combine_into(states, batch[i]);
      }
    }
  }

  // Calls finish(span, cut, feature, states) for each VECTOR features of each chain, where `span`
  // holds its tail and ends at `cut`. A block takes JOIN_LANES vectors of a run of spans. Each
  // thread joins a short chain alone, and then the whole block joins each long one.
  template <class Finish> INLINE void join(Finish finish) const {
    constexpr int ROWS = JOIN_THREADS / JOIN_LANES, LONGEST_SHORT_CHAIN = 16;
    constexpr int WIDTH = JOIN_LANES * VECTOR;
    __shared__ States tree[JOIN_THREADS];
    __shared__ int long_count, long_rows[ROWS / LONGEST_SHORT_CHAIN + 1];
    const u32 slices = (features + WIDTH - 1) / WIDTH;
    const int row = threadIdx.x / JOIN_LANES, lane = threadIdx.x % JOIN_LANES;
    const i64 first_span = i64(blockIdx.x / slices) * ROWS, span = first_span + row;
    const i64 feature = i64(blockIdx.x % slices) * WIDTH + lane * VECTOR;
    auto tail_of = [&](i64 s) { return load<VECTOR>(tails + s * features + feature); };
    if (threadIdx.x == 0) long_count = 0;
    const Cut end = span < spans ? cuts[span + 1] : Cut{};
    __syncthreads();

    if (Span{{}, end}.has_tail() && feature < features) {
      if (end.spans_after() <= LONGEST_SHORT_CHAIN) {
        States states = tail_of(span);
        add_heads(states, feature, span + 1, span + end.spans_after(), 1);
        finish(span, end, feature, states);
      } else if (lane == 0) {
        long_rows[atomicAdd(&long_count, 1)] = row;  // No result depends on the order.
      }
    }
    __syncthreads();

    for (int i = 0; i < long_count; i++) {
      const i64 owner = first_span + long_rows[i];
      const Cut cut = cuts[owner + 1];
      States states;
      UNROLL for (State &state : states.at) state = Reducer::start();
      if (feature < features) {
        if (row == 0) states = tail_of(owner);
        add_heads(states, feature, owner + 1 + row, owner + cut.spans_after(), ROWS);
      }
      for (int half = ROWS / 2; half > 0; half /= 2) {
        if (row >= half && row < 2 * half) store_shared(tree[threadIdx.x].at, states);
        __syncthreads();
        if (row < half) combine_into(states, load<VECTOR>(tree[threadIdx.x + half * JOIN_LANES].at));
      }
      if (row == 0 && feature < features) finish(owner, cut, feature, states);
      __syncthreads();
    }
  }
};
