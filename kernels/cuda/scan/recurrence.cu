// The general segmented scan, by reduce-then-scan over head flags. Step is a functor of steps.cuh.
//
// Tiles divide the rows evenly, so the lengths do not affect the balance. `recurrence_totals` sums
// up each tile from its last item's start, `recurrence_carries` scans those totals, and
// `recurrence_tiles` scans each tile on from the total before it.
//
// Macros: T, THREADS, MIN_BLOCKS, ACROSS, Factor, STATE_BYTES, STRETCH, Step.
#include "scan/steps.cuh"
#include "scan/tile.cuh"

typedef Step::State State;
typedef Step::Value Value;
static_assert(sizeof(State) <= STATE_BYTES, "the launcher allocates STATE_BYTES for each");

INLINE State joined(State earlier, State later) {
  return later.restarts ? later : Step::combine(earlier, later);
}

// An inclusive scan over threads that are APART. Returns the totals, one for each thread.
template <int APART> INLINE const State *block_scan(State total) {
  __shared__ State totals[THREADS];
  NO_UNROLL for (int back = APART;; back *= 2) {
    totals[threadIdx.x] = total;
    const bool complete = total.restarts || threadIdx.x < back;
    if (__syncthreads_and(complete)) return totals;
    if (!complete) total = joined(totals[threadIdx.x - back], total);
    __syncthreads();
  }
}

// This thread's rows of a tile.
template <class S> struct Stretch {
  const Tile &tile;
  const u32 heads;
  Factor a[STRETCH] = {};
  T b[STRETCH];

  INLINE Stretch(const Tile &tile)
      : tile(tile), heads(tile.p.heads_from(tile.position(0)) & (1 << STRETCH) - 1) {}

  INLINE void load(int first_row) {
    if constexpr (S::AFFINE) tile.load(tile.p.a, first_row, a);
    tile.load(tile.p.b, first_row, b);
    if constexpr (S::AFFINE) tile.exchange<true>(a);
    tile.exchange<true>(b);
  }

  INLINE double factor(int i) const {
    if constexpr (S::AFFINE) return S::read(a[i]);
    return 0;
  }

  // The result at row i, which starts an item.
  INLINE Value first(int i) const {
    const ScanParams &p = tile.p;
    if (!S::AFFINE || tile.feature >= p.features) return S::read(b[i]);
    const i64 item = p.initial.row_stride ? p.item_at(tile.position(i)) : 0;
    return S::next(S::read(p.initial.at(item, tile.feature)), factor(i), S::read(b[i]));
  }

  INLINE State total() const {
    State total = heads & 1 ? S::first(first(0)) : S::of(factor(0), S::read(b[0]));
    UNROLL for (int i = 1; i < STRETCH; i++) {
      total = heads >> i & 1 ? S::first(first(i)) : S::extend(total, factor(i), S::read(b[i]));
    }
    return total;
  }

  // Replaces `b` with the results from `h` on. `passed_on` is what the next stretch starts from.
  INLINE void scan(Value h, State passed_on) {
    const Value last_term = S::read(b[STRETCH - 1]);
    UNROLL for (int i = 0; i < STRETCH; i++) {
      h = heads >> i & 1 ? first(i) : S::next(h, factor(i), S::read(b[i]));
      b[i] = S::written(h);
    }
    if constexpr (S::AFFINE) {
      const i64 next = tile.position(STRETCH);
      if (!tile.has(next - tile.origin) || S::agrees(passed_on, h, last_term)) return;
      if (tile.p.heads_from(next) & 1) return;
      const i64 item = tile.p.item_at(next);
      atomicOr(tile.p.suspects + item / 32, 1u << item % 32);
    }
  }
};

// A thread for each item. The flags start as zeros.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
recurrence_heads(u32 *head_flags, ScanParams p) {
  const i64 item = i64(blockIdx.x) * THREADS + threadIdx.x;
  if (item >= p.items) return;
  const i64 start = p.offsets[item], stop = p.offsets[item + 1];
  const i64 position = p.reverse ? p.rows - stop : start;
  if (start < stop) atomicOr(head_flags + position / 32, 1u << position % 32);
}

// The grid leaves out the last tiles. Only the rows that the next tile depends on are read.
extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
recurrence_totals(State *totals, ScanParams p) {
  __shared__ int first_row;
  if (threadIdx.x == 0) first_row = 0;
  const Tile tile(p);
  Stretch<Step> stretch(tile);
  __syncthreads();
  if (stretch.heads && threadIdx.x % ACROSS == 0) atomicMax(&first_row, tile.down * STRETCH);
  __syncthreads();
  stretch.load(first_row);
  const State total = block_scan<ACROSS>(stretch.total())[threadIdx.x];
  if (tile.down == DOWN - 1 && tile.has(0)) totals[tile.index * p.features + tile.feature] = total;
}

// A block for each feature scans `count` totals in place.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
recurrence_carries(State *totals, i64 count, i64 features) {
  const i64 share = (count + THREADS - 1) / THREADS;
  const i64 begin = threadIdx.x * share, end = min(begin + share, count);
  totals += blockIdx.x;
  State total = begin < end ? totals[begin * features] : Step::first(0);
  for (i64 i = begin + 1; i < end; i++) total = joined(total, totals[i * features]);
  const State *scanned = block_scan<1>(total);
  // The very first total restarts, so the first thread may begin from anything.
  total = scanned[max(int(threadIdx.x) - 1, 0)];
  for (i64 i = begin; i < end; i++) {
    totals[i * features] = total = joined(total, totals[i * features]);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
recurrence_tiles(T *out, const State *carries, ScanParams p) {
  const Tile tile(p);
  Stretch<Step> stretch(tile);
  stretch.load(0);
  const i64 slot = tile.index * p.features + tile.feature;
  const bool is_first = tile.down == 0, continues = is_first && tile.index > 0 && tile.has(0);
  const State carry_in = continues ? carries[slot - p.features] : Step::first(0);
  const State total = stretch.total();
  const State *scanned = block_scan<ACROSS>(is_first ? joined(carry_in, total) : total);
  const bool passes_to_next_tile = Step::AFFINE && tile.down == DOWN - 1 && tile.has(ROWS);
  stretch.scan(is_first ? carry_in.value : scanned[threadIdx.x - ACROSS].value,
               passes_to_next_tile ? carries[slot] : scanned[threadIdx.x]);
  tile.store(out, stretch.b);
}

// The plain loop, for the items that regrouping has changed. ACROSS threads take each item.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
recurrence_in_order(T *out, ScanParams p) {
  const i64 item = i64(blockIdx.x) * DOWN + threadIdx.x / ACROSS;
  if (item >= p.items || !(p.suspects[item / 32] >> item % 32 & 1)) return;
  const i64 start = p.offsets[item], stop = p.offsets[item + 1];
  for (i64 feature = threadIdx.x % ACROSS; feature < p.features; feature += ACROSS) {
    Value h = Step::read(p.initial.at(item, feature));
    for (i64 step = 0; step < stop - start; step++) {
      const i64 row = p.reverse ? stop - 1 - step : start + step;
      h = Step::next(h, Step::read(p.a.at(row, feature)), Step::read(p.b.at(row, feature)));
      out[row * p.features + feature] = Step::written(h);
    }
  }
}
