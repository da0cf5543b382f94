// What one warp does with a run of an item's keys: the steps of a radix select.
//
// A search fixes the digits of the pivot's order one by one, from the highest. What is then left of
// its rank is its *tie*: how many earlier keys of the item have that order.
//
// Without PARTITION a search writes the pivot's row. With it, the places of the keys on each side.
//
// Macros: PARTITION, THREADS.
#include "sort/ordering.cuh"

constexpr int DIGITS = sizeof(Key), BUCKETS = 256, LANE_BUCKETS = BUCKETS / WARP;

INLINE int lane() { return threadIdx.x % WARP; }
INLINE i64 warp_number() { return (i64(blockIdx.x) * THREADS + threadIdx.x) / WARP; }
INLINE int count_below(u32 lanes) { return __popc(lanes & ((1u << lane()) - 1)); }

// The sum over the lanes before this one.
template <class X> INLINE X sum_below(X x) {
  X below = 0;
  UNROLL for (int distance = 1; distance < WARP; distance *= 2) {
    const X other = shuffle_xor(x, distance);
    x += other, below += lane() & distance ? other : 0;
  }
  return below;
}

struct Pivot {
  u64 order;  // The digits that are fixed so far, and then zeros.
  i64 tie;    // Its rank among the keys that have those digits.

  INLINE static int shift_of(int digit) { return 8 * (DIGITS - 1 - digit); }

  // Fixes a digit, given how many of those keys have each value. A lane has LANE_BUCKETS of them.
  template <class Count> INLINE void fix(int digit, const Count (&counts)[LANE_BUCKETS]) {
    Count total = 0;
    UNROLL for (Count count : counts) total += count;
    Count reached = sum_below(total), skipped = 0;
    int bucket = 0;
    UNROLL for (Count count : counts) {
      if (i64(reached += count) <= tie) bucket++, skipped += count;
    }
    order |= u64(warp_sum(bucket)) << shift_of(digit);
    tie -= warp_sum(skipped);
  }
};

// What a launch is given. With PARTITION, `table` is the offsets of `out` and the rank is `wanted`.
// Otherwise it is the ranks, `columns` for each item; and `nans`, if it is not null,
// counts the NaNs that win.
struct Batch {
  i64 *out;
  const Key *keys;
  const i64 *offsets, *table, *nans;
  i64 items, wanted;
};

// One rank of one item.
struct Search {
  const Key *keys;
  i64 start, rows, rank;
  i64 *out;
  bool is_whole;  // Whether a partition goes on after its pivot.

  INLINE Search(const Batch &batch, i64 item, i64 column) {
    start = batch.offsets[item], rows = batch.offsets[item + 1] - start, keys = batch.keys + start;
    if constexpr (PARTITION) {
      rank = min(max(batch.wanted + (batch.wanted < 0 ? rows : 0), i64(0)), rows - 1);
      out = batch.out + batch.table[item];
      is_whole = batch.table[item + 1] - batch.table[item] == rows;
    } else {
      const i64 at = column * batch.items + item;
      rank = batch.nans && batch.nans[item] ? rows - 1 : batch.table[at], out = batch.out + at;
    }
  }
};

// The keys of a search from place `first` on.
struct Run {
  const Search &search;
  Ordering order_of;
  i64 first;
  int rows;

  // Calls visit(row, order, is_present) on all lanes together. Several loads are in flight.
  template <class Visit> INLINE void for_each(Visit visit) const {
    constexpr int IN_FLIGHT = 4;
    NO_UNROLL for (int base = 0; base < rows; base += IN_FLIGHT * WARP) {
      Key batch[IN_FLIGHT];
      UNROLL for (int i = 0, row = base + lane(); i < IN_FLIGHT; i++, row += WARP) {
        batch[i] = row < rows ? __ldg(search.keys + first + row) : 0;
      }
      UNROLL for (int i = 0, row = base + lane(); i < IN_FLIGHT; i++, row += WARP) {
        if (base + i * WARP < rows) visit(row, order_of(batch[i]), row < rows);
      }
    }
  }

  // Counts the values of a digit, among the keys that agree with the pivot in the higher ones.
  INLINE void count_digit(Pivot pivot, int digit, u32 (&counts)[LANE_BUCKETS]) const {
    __shared__ u32 histograms[THREADS / WARP][BUCKETS];
    u32 *histogram = histograms[threadIdx.x / WARP];
    UNROLL for (int i = 0; i < LANE_BUCKETS; i++) histogram[lane() * LANE_BUCKETS + i] = 0;
    __syncwarp();
    for_each([&](int, Key order, bool is_present) {
      const Key bucket = Key(order ^ Key(pivot.order)) >> Pivot::shift_of(digit);
      if (is_present && bucket < BUCKETS) atomicAdd(histogram + bucket, 1);
    });
    __syncwarp();
    UNROLL for (int i = 0; i < LANE_BUCKETS; i++) counts[i] = histogram[lane() * LANE_BUCKETS + i];
  }

  // For a whole item of at most WARP rows: each key finds its rank by counting.
  INLINE Pivot rank_keys() const {
    const Key own = order_of(search.keys[min(lane(), rows - 1)]);
    int less = 0, tie = 0;
    NO_UNROLL for (int row = 0; row < rows; row++) {
      const Key other = __shfl_sync(ALL_LANES, Choose<DIGITS == 8, u64, u32>(own), row);
      less += other < own, tie += other == own & row < lane();
    }
    const int found = __ffs(__ballot_sync(ALL_LANES, less + tie == search.rank)) - 1;
    return {__shfl_sync(ALL_LANES, u64(own), found), __shfl_sync(ALL_LANES, tie, found)};
  }

  // Of the item's earlier keys, `less` are less than the pivot and `ties` have its order.
  INLINE void write(Pivot pivot, i64 less, i64 ties) const {
    for_each([&](int row, Key order, bool is_present) {
      const bool is_less = is_present & order < pivot.order;
      const bool is_tie = is_present & order == pivot.order;
      const u32 lesser = __ballot_sync(ALL_LANES, is_less), tied = __ballot_sync(ALL_LANES, is_tie);
      const i64 place = first + row, tie = ties + count_below(tied);
      const bool is_pivot = is_tie & tie == pivot.tie;
      if constexpr (PARTITION) {
        const i64 ahead = less + count_below(lesser) + min(tie, pivot.tie);
        if (is_less | (is_tie & tie < pivot.tie)) {
          search.out[ahead] = place;
        } else if (is_pivot) {
          search.out[search.rank] = place;
        } else if (is_present & search.is_whole) {
          search.out[search.rank + place - ahead + (tie <= pivot.tie)] = place;
        }
      } else if (is_pivot) {
        *search.out = search.start + place;
      }
      less += __popc(lesser), ties += __popc(tied);
    });
  }
};
