// Reducing pieces, and then the items that were split into several.
//
// A split item leaves a partial state in the tail slot of the span where it starts, and in the
// head slots of the spans after that. A second kernel joins each such *chain* in a fixed order,
// which keeps results the same from run to run.
//
// Defines: those of tile.cuh, Reducer, STATE_BYTES, JOIN_THREADS, JOIN_LANES.
#include "reducers.cuh"
#include "tile.cuh"

typedef Reducer::State State;
typedef Pack<State, VECTOR> States;
static_assert(sizeof(State) <= STATE_BYTES, "the launcher allocates STATE_BYTES for each");

// The state of a piece, in every thread of its team.
template <class SomeTeam>
INLINE States fold(const Tile &tile, SomeTeam team, Piece piece, int column) {
  States states;
  UNROLL for (State &state : states.at) state = Reducer::start();
  [&](auto reducer) {  // Generic, so that reducers with no scout compile too.
    if constexpr (reducer.SCOUTS) {
      tile.for_each_row(team, piece, column, [&](const T *cell, int) {
        const auto x = load<VECTOR>(cell);
        UNROLL for (int v = 0; v < VECTOR; v++) reducer.scout(states.at[v], widen(x.at[v]));
      });
      UNROLL for (State &state : states.at) reducer.settle(state);
    }
  }(Reducer());
  const i64 to_item_row = (piece.index == 0 ? tile.span.first.before : 0) - piece.begin;
  tile.for_each_row(team, piece, column, [&](const T *cell, int row) {
    const auto x = load<VECTOR>(cell);
    UNROLL for (int v = 0; v < VECTOR; v++) {
      Reducer::add(states.at[v], widen(x.at[v]), row + to_item_row);
    }
  });
  UNROLL for (int distance = LANES; distance < LANES * SomeTeam::STEP; distance *= 2) {
    UNROLL for (State &state : states.at) {
      state = Reducer::combine(state, exchange(state, distance));
    }
  }
  return states;
}

struct alignas(16) Chain {
  i64 item, heads;  // No heads: the span has no tail.
};

// The scratch memory: a Chain for each span, then its tail slots, then its head slots.
struct Partials {
  Chain *chains;
  State *tails, *heads;
  i64 spans, features;

  INLINE Partials(u8 *scratch, i64 spans, i64 features) : spans(spans), features(features) {
    chains = reinterpret_cast<Chain *>(scratch);
    tails = reinterpret_cast<State *>(chains + spans + spans % 2);
    heads = tails + spans * features;
  }

  INLINE void record_chain(const Line &line, const Tile &tile) const {
    if (threadIdx.x > 0 || tile.first_feature > 0) return;
    const i64 length = tile.span.has_tail() ? line.spans_after_tail(tile.span) : 0;
    store(chains + tile.index, Pack<Chain, 1>{{{tile.span.last.item, length}}});
  }

  INLINE void keep(const Tile &tile, Piece piece, int column, States states) const {
    State *slots = tile.is_head(piece) ? heads : tails;
    store(slots + tile.index * features + tile.first_feature + column, states);
  }

  // Calls finish(span, item, feature, state) once for each feature of each chain.
  // A block takes JOIN_LANES features of a run of spans. Each thread joins a short chain alone,
  // and then the whole block joins each long one.
  template <class Finish> INLINE void join(Finish finish) const {
    constexpr int ROWS = JOIN_THREADS / JOIN_LANES, LONGEST_SHORT_CHAIN = 16;
    __shared__ State tree[JOIN_THREADS];
    __shared__ bool is_long[ROWS];
    const u32 slices = (features + JOIN_LANES - 1) / JOIN_LANES;
    const int row = threadIdx.x / JOIN_LANES;
    const i64 first_span = i64(blockIdx.x / slices) * ROWS, span = first_span + row;
    const i64 feature = i64(blockIdx.x % slices) * JOIN_LANES + threadIdx.x % JOIN_LANES;
    auto with_heads = [&](State state, i64 first, i64 last, int step) {
      _Pragma("unroll 4")
      for (i64 s = first; s <= last; s += step) {
        state = Reducer::combine(state, load<1>(heads + s * features + feature).at[0]);
      }
      return state;
    };
    auto tail_of = [&](i64 s) { return load<1>(tails + s * features + feature).at[0]; };

    const Chain mine = span < spans ? load<1>(chains + span).at[0] : Chain{};
    if (feature < features && mine.heads > 0 && mine.heads <= LONGEST_SHORT_CHAIN) {
      finish(span, mine.item, feature, with_heads(tail_of(span), span + 1, span + mine.heads, 1));
    }
    if (threadIdx.x % JOIN_LANES == 0) is_long[row] = mine.heads > LONGEST_SHORT_CHAIN;
    if (!__syncthreads_or(mine.heads > LONGEST_SHORT_CHAIN)) return;

    for (int next = 0; next < ROWS;) {
      const u32 found = __ballot_sync(
          ALL_LANES, next + threadIdx.x % WARP < ROWS && is_long[next + threadIdx.x % WARP]);
      if (!found) {
        next += WARP;
        continue;
      }
      const i64 owner = first_span + next + __ffs(found) - 1;
      next += __ffs(found);
      const Chain chain = load<1>(chains + owner).at[0];
      State state = Reducer::start();
      if (feature < features) state = with_heads(state, owner + 1 + row, owner + chain.heads, ROWS);
      for (int half = ROWS / 2; half > 0; half /= 2) {
        if (row >= half && row < 2 * half) tree[threadIdx.x] = state;
        __syncthreads();
        if (row < half) state = Reducer::combine(state, tree[threadIdx.x + half * JOIN_LANES]);
      }
      if (row == 0 && feature < features) {
        finish(owner, chain.item, feature, Reducer::combine(tail_of(owner), state));
      }
      __syncthreads();
    }
  }
};
