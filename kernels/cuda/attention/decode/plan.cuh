// How decoding shares out its work, by the items' own lengths (split-KV in the manner of stream-K).
//
// A *row tile* is BLOCK_ROWS packed rows of an item. Its work is counted in *units*: one for each
// tile of keys that it walks, and a few for setting it up. The units of all row tiles lie end to
// end, and each *worker* takes an equal share of them. A worker is one block for each key head.
// So a long item is split among many workers, while one worker takes many short items.
//
// A call too small to need splits has no plan. Each row tile is then one unit and one share.
//
// Macros: TILE.
#include "attention/task.cuh"

constexpr int SETUP_UNITS = 2, PLAN_THREADS = 256;

struct alignas(16) Plan {
  i64 share, total;  // In units. Workers whose share would start past the total are spare.
  // The first unit of each item.
  INLINE i64 *starts() { return reinterpret_cast<i64 *>(this + 1); }
  INLINE const i64 *starts() const { return reinterpret_cast<const i64 *>(this + 1); }
};

struct Item {
  i64 q_start;
  int queries, keys;
  int row_tiles;  // 0 if another launch takes the item.
  Range seen;     // The keys that any of its queries sees.

  INLINE Item(const AttentionParams &params, i64 number) {
    q_start = __ldg(params.q_offsets + number);
    queries = __ldg(params.q_offsets + number + 1) - q_start;
    keys = __ldg(params.k_lengths + number);
    const int rows = takes(params, queries, keys) ? queries * params.group : 0;
    row_tiles = (rows + BLOCK_ROWS - 1) / BLOCK_ROWS;
    const int first = params.top_left ? 0 : keys - queries;  // The first query's position.
    seen = {params.left < 0 ? 0 : max(first - params.left, 0),
            params.right < 0 ? keys : min(first + queries + params.right, keys)};
  }
  INLINE int units_of_row_tile() const {
    return SETUP_UNITS + (max(seen.size(), 0) + TILE - 1) / TILE;
  }
  INLINE i64 units() const { return i64(row_tiles) * units_of_row_tile(); }
};

// One block. A share is at least `least_share` units, which repay the traffic of one split. Where a
// share's end cuts an item, that makes a split more, so many items call for larger shares.
// `_workers` in launch.py bounds the number of shares by the same rule.
extern "C" __global__ void __launch_bounds__(PLAN_THREADS)
attention_plan(Plan *plan, AttentionParams params, int workers, int least_share) {
  __shared__ i64 warp_totals[PLAN_THREADS / WARP];
  const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  i64 total = 0;
  for (i64 item = threadIdx.x; item - threadIdx.x < params.items; item += PLAN_THREADS) {
    const i64 own = item < params.items ? Item(params, item).units() : 0;
    i64 end = own;
    UNROLL for (int distance = 1; distance < WARP; distance *= 2) {
      const i64 before = __shfl_up_sync(ALL_LANES, end, distance);
      if (lane >= distance) end += before;
    }
    __syncthreads();
    if (lane == WARP - 1) warp_totals[warp] = end;
    __syncthreads();
    UNROLL for (int i = 0; i < PLAN_THREADS / WARP; i++) {
      if (i == warp && item < params.items) plan->starts()[item] = total + end - own;
      total += warp_totals[i];
    }
  }
  if (threadIdx.x > 0) return;
  const i64 splits = total / least_share;
  const i64 shares = min(max(max(splits - params.items, splits / 2), 1ll), i64(workers));
  *plan = {max((total + shares - 1) / shares, 1ll), total};
}

// The splits of a row tile belong to successive workers. A worker has at most two splits, so it has
// two *slots* in scratch memory: 0 for the tile that it continues, and 1 for one that it begins.
struct alignas(16) Split {
  int count;  // Of the tile's splits; 0 if the slot is unused.
  int index;
  int first_row, rows;
  i64 q_start;

  INLINE static int slot_of(int first_worker, int index) {
    return 2 * (first_worker + index) + (index == 0);
  }
};

// What the splits leave for combine.cuh.
struct Scratch {
  Split *splits;    // (slots)
  RowStats *stats;  // (slots, key heads, BLOCK_ROWS)
  R *outputs;       // (slots, key heads, BLOCK_ROWS, VALUE_HEAD)

  INLINE Scratch(u8 *memory, const AttentionParams &params) {
    const i64 slots = 2 * (gridDim.x / params.key_heads);
    splits = reinterpret_cast<Split *>(memory);
    stats = reinterpret_cast<RowStats *>(splits + slots);
    outputs = reinterpret_cast<R *>(stats + slots * params.key_heads * BLOCK_ROWS);
  }
  INLINE static i64 first_row(const AttentionParams &params, int slot, int key_head) {
    return (i64(slot) * params.key_heads + key_head) * BLOCK_ROWS;
  }
};
static_assert(sizeof(Split) == 32, "as the launcher has it");
