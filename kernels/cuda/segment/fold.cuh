// Reducing one piece of a tile to a State.
//
// Defines: those of tile.cuh, Reducer, STATE_BYTES.
#include "segment/reducers.cuh"
#include "segment/tile.cuh"

typedef Reducer::State State;
typedef Pack<State, VECTOR> States;
static_assert(sizeof(State) <= STATE_BYTES, "the launcher allocates STATE_BYTES for each");

// One pass over a piece. Every thread of the team gets the result.
template <class Pass, class SomeTeam, class Term>
INLINE auto sweep(const Tile &tile, SomeTeam team, Piece piece, int column, Term term) {
  Pack<typename Pass::State, VECTOR> states;
  UNROLL for (auto &state : states.at) state = Pass::start();
  const i64 to_item_row = (piece.index == 0 ? tile.span.first.before : 0) - piece.begin;
  tile.for_each_row(team, piece, column, [&](Packed<VECTOR> x, int row, auto &) {
    UNROLL for (int v = 0; v < VECTOR; v++) {
      Pass::add(states.at[v], term(x[v], v), row + to_item_row);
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
    UNROLL for (int v = 0; v < VECTOR; v++) {
      pivots[v] = opaque(Op::pivot(scouted.at[v], piece.rows()));
    }
    auto less_pivot = [&](Wide x, int v) { return R(x) - pivots[v]; };
    const auto sums = sweep<typename Op::AboutPivot>(tile, team, piece, column, less_pivot);
    States states;
    UNROLL for (int v = 0; v < VECTOR; v++) {
      states.at[v] = Op::state(scouted.at[v], pivots[v], sums.at[v], piece.rows());
    }
    return states;
  }
}
