// How decoding shares out its work, by the items' own lengths (split-KV in the manner of stream-K).
//
// A *row tile* is BLOCK_ROWS packed rows of an item. Its work is counted in *units*: one for each
// tile of keys that it walks, and a few for setting it up. The units of all row tiles lie end to
// end, and each *worker* takes an equal share of them. A worker is one block for each key head.
// So a long item is split among many workers, while one worker takes many short items.
//
// A call too small to need splits has no plan. Each row tile is then one unit and one share.
// With up to FEW_ITEMS, each block works out the plan for itself, which saves a launch.
// Under a mask only the tiles of shown.cuh count, and the launch that lists them makes that plan.
//
// Macros: SCORED, TILE.
#include "attention/decode/shown.cuh"

constexpr int SETUP_UNITS = 2, PLAN_THREADS = 256, FEW_ITEMS = WARP;

struct alignas(16) Plan {
  i64 share, total;  // In units. Workers whose share would start past the total are spare.
  // The first unit of each item, if an earlier launch has made the plan.
  INLINE i64 *starts() { return reinterpret_cast<i64 *>(this + 1); }
};

struct Item {
  i64 q_start;
  int queries, keys;
  int row_tiles;  // 0 if another launch takes the item.
  Range seen;     // The keys that any of its queries sees.
  ShownKeys shown;

  INLINE Item(const AttentionParams &params, ShownLists lists, i64 number) {
    shown = lists.of(params, number);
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
    return SETUP_UNITS + (shown ? shown.tiles() : (max(seen.size(), 0) + TILE - 1) / TILE);
  }
  INLINE i64 units() const { return i64(row_tiles) * units_of_row_tile(); }
};

// How large a share is. launch.py chooses these numbers, and bounds the shares by the same rule.
struct Sharing {
  int least_share, workers;              // Such a share repays the traffic of its split.
  int least_to_fill, workers_that_fill;  // Smaller ones will do, until they fill the GPU.

  INLINE Plan plan(i64 total, i64 items) const {
    // Where a share's end cuts an item, that makes a split more. So many items get larger shares.
    auto shares_of = [&](int least, i64 most) {
      const i64 splits = total / least;
      return min(max(max(splits - items, splits / 2), 1ll), most);
    };
    const i64 shares =
        max(shares_of(least_share, workers), shares_of(least_to_fill, workers_that_fill));
    return {max((total + shares - 1) / shares, 1ll), total};
  }
};

// The units of a warp's items, one to a lane: those of the lanes before this one, and of all.
struct WarpUnits {
  i64 before, total;

  INLINE WarpUnits(const AttentionParams &params, ShownLists lists, i64 item) {
    const i64 own = item < params.items ? Item(params, lists, item).units() : 0;
    i64 end = own;
    UNROLL for (int distance = 1; distance < WARP; distance *= 2) {
      const i64 earlier = __shfl_up_sync(ALL_LANES, end, distance);
      if (threadIdx.x % WARP >= distance) end += earlier;
    }
    before = end - own, total = __shfl_sync(ALL_LANES, end, WARP - 1);
  }
};

// One block, for more than FEW_ITEMS.
extern "C" __global__ void __launch_bounds__(PLAN_THREADS)
attention_plan(Plan *plan, int *shown, AttentionParams params, Sharing sharing) {
  __shared__ i64 warp_totals[PLAN_THREADS / WARP];
  const int warp = threadIdx.x / WARP;
  i64 total = 0;
  for (i64 item = threadIdx.x; item - threadIdx.x < params.items; item += PLAN_THREADS) {
    const WarpUnits units(params, {shown}, item);
    __syncthreads();
    if (threadIdx.x % WARP == 0) warp_totals[warp] = units.total;
    __syncthreads();
    UNROLL for (int i = 0; i < PLAN_THREADS / WARP; i++) {
      if (i == warp && item < params.items) plan->starts()[item] = total + units.before;
      total += warp_totals[i];
    }
  }
  if (threadIdx.x == 0) *plan = sharing.plan(total, params.items);
}

#if SCORED
// A warp for each item. Up to FEW_ITEMS share one block, which goes on to make the plan.
extern "C" __global__ void __launch_bounds__(FEW_ITEMS * WARP)
attention_list_shown(Plan *plan, int *shown, AttentionParams params, Sharing sharing) {
  const ShownLists lists{shown};
  const i64 number = i64(blockIdx.x) * FEW_ITEMS + threadIdx.x / WARP;
  if (number < params.items) {
    const Item item(params, {}, number);
    ShownKeys own{lists.firsts(params, number), -1};
    const bool has_one_row = !params.scoring.mask.by_query || item.queries <= SQUARE;
    if (item.row_tiles && has_map(item.keys) && has_one_row) {
      own.fill(params.scoring.mask_maps[0] + first_map_word(params, number), item.seen);
    }
    if (threadIdx.x % WARP == 0) lists.counts[number] = own.count;
  }
  if (params.items > FEW_ITEMS) return;
  __syncthreads();
  if (threadIdx.x >= WARP) return;
  const WarpUnits units(params, lists, threadIdx.x);
  if (threadIdx.x < params.items) plan->starts()[threadIdx.x] = units.before;
  if (threadIdx.x == 0) *plan = sharing.plan(units.total, params.items);
}
#endif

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
