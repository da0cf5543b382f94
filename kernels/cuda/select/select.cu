// Selection without a sort. A warp has at most CHUNK rows, and searches for one rank.
//
// `select_items` finishes the items of up to CHUNK rows. Longer ones are cut where the batch's rows
// are cut into chunks, so a chunk has *pieces* of at most two. `select_pieces` takes one step on
// every piece: one for each digit, one to count the keys around the pivot, and one to write. The
// last piece of an item to finish a step joins the counts of all. They are integers, so the order
// of the atomics changes nothing.
//
// Macros: THREADS, MIN_BLOCKS, CHUNK, PARTITION, STATE_BYTES.
#include "common/search.cuh"
#include "select/warp.cuh"

// How many keys are less than the pivot, and how many have its order.
struct Around {
  i64 less, ties;
};

// There is one for each chunk and column. A long item has that of the chunk that it starts in.
struct State {
  u64 histogram[BUCKETS];
  Pivot pivot;
  u64 arrivals;
  Around around[2];  // Of the piece that continues an item, and of the one that starts one.
};
static_assert(sizeof(State) == STATE_BYTES, "as the launcher has it");

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
select_items(i64 *out, const Key *keys, const i64 *offsets, i64 items, const i64 *table,
             const i64 *nans, i64 columns, i64 wanted, i64 infinity, i64 flip, State *states) {
  const i64 item = warp_number() / columns, column = warp_number() % columns;
  if (item >= items) return;
  const Search search({out, keys, offsets, table, nans, items, wanted}, item, column);
  Pivot pivot{0, search.rank};
  if (search.rows == 0) {
    if (!PARTITION && lane() == 0) *search.out = offsets[items];
  } else if (search.rows > CHUNK) {
    State &state = states[search.start / CHUNK * columns + column];
    for (int bucket = lane(); bucket < BUCKETS; bucket += WARP) state.histogram[bucket] = 0;
    if (lane() == 0) state.pivot = pivot, state.arrivals = 0;
  } else {
    const Run run{search, Ordering(infinity, flip), 0, int(search.rows)};
    if (search.rows <= WARP) {
      pivot = run.rank_keys();
    } else {
      NO_UNROLL for (int digit = 0; digit < DIGITS; digit++) {
        u32 counts[LANE_BUCKETS];
        run.count_digit(pivot, digit, counts);
        pivot.fix(digit, counts);
      }
    }
    run.write(pivot, 0, 0);
  }
}

// Whether this warp is the last of an item's to finish the step. If so, it sees what all wrote.
INLINE bool is_last_to_arrive(State &state, i64 pieces, int step) {
  __threadfence();
  __syncwarp();
  const bool is_last = lane() == 0 && atomicAdd(&state.arrivals, 1) + 1 == (step + 1) * pieces;
  if (!__any_sync(ALL_LANES, is_last)) return false;
  __threadfence();
  __syncwarp();
  return true;
}

INLINE void find_digit(const Run &run, State &state, Pivot pivot, i64 pieces, int digit) {
  u32 counts[LANE_BUCKETS];
  run.count_digit(pivot, digit, counts);
  u64 *histogram = state.histogram + lane() * LANE_BUCKETS, totals[LANE_BUCKETS];
  UNROLL for (int i = 0; i < LANE_BUCKETS; i++) {
    if (counts[i]) atomicAdd(histogram + i, counts[i]);
  }
  if (!is_last_to_arrive(state, pieces, digit)) return;
  UNROLL for (int i = 0; i < LANE_BUCKETS; i++) totals[i] = __ldcg(histogram + i), histogram[i] = 0;
  pivot.fix(digit, totals);
  if (lane() == 0) state.pivot = pivot;
}

// Leaves each piece the counts over the pieces before it. A lane takes an equal stretch of them.
template <class AroundOf> INLINE void sum_earlier(AroundOf around_of, i64 pieces) {
  const i64 stretch = (pieces + WARP - 1) / WARP;
  const i64 first = lane() * stretch, stop = min(first + stretch, pieces);
  const auto read = [&](i64 piece) -> Around {
    return {__ldcg(&around_of(piece).less), __ldcg(&around_of(piece).ties)};
  };
  Around total{};
  for (i64 piece = first; piece < stop; piece++) {
    const Around own = read(piece);
    total.less += own.less, total.ties += own.ties;
  }
  total = {sum_below(total.less), sum_below(total.ties)};
  for (i64 piece = first; piece < stop; piece++) {
    const Around own = read(piece);
    around_of(piece) = total;
    total.less += own.less, total.ties += own.ties;
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
select_pieces(i64 *out, const Key *keys, const i64 *offsets, i64 items, const i64 *table,
              const i64 *nans, i64 columns, i64 wanted, i64 infinity, i64 flip, State *states,
              i64 rows, int step) {
  const i64 chunk = warp_number() / columns, column = warp_number() % columns;
  const i64 begin = chunk * CHUNK, end = min(begin + CHUNK, rows);
  NO_UNROLL for (i64 row = begin; row < end;) {  // The items of the chunk's first and last rows.
    const i64 item = last_item_up_to<WARP>(row, items, [&](i64 i) { return __ldg(offsets + i); });
    const Search search({out, keys, offsets, table, nans, items, wanted}, item, column);
    const i64 first = max(begin, search.start), stop = min(end, search.start + search.rows);
    row = max(stop, end - 1);
    if (search.rows <= CHUNK) continue;

    const Run run{search, Ordering(infinity, flip), first - search.start, int(stop - first)};
    const i64 home = search.start / CHUNK;
    const i64 pieces = (search.start + search.rows - 1) / CHUNK - home + 1, piece = chunk - home;
    State *state = states + home * columns + column;
    const auto around_of = [&](i64 i) -> Around & { return state[i * columns].around[i == 0]; };
    const Pivot pivot = state->pivot;
    if (step < DIGITS) {
      find_digit(run, *state, pivot, pieces, step);
    } else if (step == DIGITS) {
      int less = 0, ties = 0;
      run.for_each([&](int, Key order, bool is_present) {
        less += is_present & order < pivot.order, ties += is_present & order == pivot.order;
      });
      const Around own{warp_sum(less), warp_sum(ties)};
      if (lane() == 0) around_of(piece) = own;
      if (is_last_to_arrive(*state, pieces, step)) sum_earlier(around_of, pieces);
    } else {
      const Around earlier = around_of(piece);
      const bool has_pivot = earlier.ties <= pivot.tie &&
                             (piece + 1 == pieces || pivot.tie < around_of(piece + 1).ties);
      if (PARTITION || has_pivot) run.write(pivot, earlier.less, earlier.ties);
    }
  }
}
