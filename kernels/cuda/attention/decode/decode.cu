// Attention of a few queries over many keys, as in decoding. Reading the keys bounds its speed.
//
// A block holds an item's queries in all the heads of a GQA group, so they read their keys once.
// plan.cuh says which keys of which items it walks. The inner loops are those of the forward pass.
//
// Macros: T, VALUE_HEAD, SCORED, PAGED, TENSOR_CORES, TILE, MIN_BLOCKS.
#include "attention/decode/combine.cuh"
#include "attention/lookahead.cuh"
#if TENSOR_CORES
#include "attention/mma.cuh"
#else
#include "attention/exact.cuh"
#endif

__shared__ Plan shares;
__shared__ i64 starts_of_few[FEW_ITEMS];

// One block's way through its worker's share.
struct Worker {
  const AttentionParams &params;
  Plan *plan;
  const ShownLists lists;
  const int number, key_head;

  INLINE bool makes_the_plan() const { return params.items <= FEW_ITEMS && !lists; }

  // Sets `shares`. The first warp calls this.
  INLINE void find_plan(const Sharing &sharing) const {
    if (plan && makes_the_plan()) {
      const WarpUnits units(params, {}, threadIdx.x);
      starts_of_few[threadIdx.x] = units.before;
      if (threadIdx.x == 0) shares = sharing.plan(units.total, params.items);
      if (threadIdx.x == 0 && blockIdx.x == 0) *plan = shares;  // For combine.cuh.
    } else if (threadIdx.x == 0) {
      shares = plan ? *plan : Plan{1, first_unit(params.items)};
    }
  }

  // Without a plan, items are numbered as by `BlockNumbers`, and some units are spare.
  INLINE i64 first_unit(i64 item) const {
    if (!plan) return __ldg(params.q_offsets + item) * params.group / BLOCK_ROWS + item;
    return makes_the_plan() ? starts_of_few[item] : __ldg(plan->starts() + item);
  }

  // Sets `task` to this worker's part of the row tile that `unit` lies in, and moves `unit` past
  // the tile. Returns false if it has no part in that. One thread calls this.
  INLINE bool begin(Task &task, i64 &unit, i64 item_number, T *out, R *lse, u8 *memory) const {
    const Item item(params, lists, item_number);
    const i64 k_start =
        PAGED ? item_number * params.most_pages : __ldg(params.k_offsets + item_number);
    const i64 units = plan ? item.units_of_row_tile() : 1, item_start = first_unit(item_number);
    const i64 row_tile = (unit - item_start) / units, start = item_start + row_tile * units;
    const i64 size = shares.share, own_start = number * size;
    unit = start + units;
    // A small tile is not worth splitting. It goes whole to the worker in whose share it starts.
    const bool is_small = 2 * units <= size;
    if (row_tile >= item.row_tiles || (is_small && start < own_start)) return false;

    Geometry band{item.queries, item.keys};
    band.set_band(params, item_number);
    band.rows *= params.group;
    const int first_row = row_tile * BLOCK_ROWS;
    Range keys = band.seen_by_any(first_row, BLOCK_ROWS);
    task.split_outputs = nullptr;
    // Only a tile's last split may end within a tile of keys, since no mask knows of splits.
    auto keys_of_units = [&](i64 from, i64 to) -> Range {
      auto tile_at = [&](i64 at) -> int {
        return min(max(at - start, i64(SETUP_UNITS)), units) - SETUP_UNITS;
      };
      const int first = tile_at(from), end = tile_at(to), origin = item.seen.begin;
      const Range own = item.shown ? item.shown.keys_of(first, end)
                                   : Range{origin + first * TILE, origin + end * TILE};
      return {max(own.begin, keys.begin - (keys.begin - origin) % TILE), min(own.end, keys.end)};
    };
    if (!is_small && (start < own_start || unit > own_start + size)) {
      keys = keys_of_units(own_start, own_start + size);
      const int first_worker = start / size, index = number - first_worker;
      const int slot = Split::slot_of(first_worker, index);
      const Scratch scratch(memory, params);
      const i64 at = Scratch::first_row(params, slot, key_head);
      task.split_outputs = scratch.outputs + at * VALUE_HEAD, task.split_stats = scratch.stats + at;
      if (key_head == 0) {
        scratch.splits[slot] = {int((unit - 1) / size) - first_worker + 1, index, first_row,
                                min(band.rows - first_row, BLOCK_ROWS), item.q_start};
      }
    } else if (item.shown) {
      keys = keys_of_units(start, unit);
    }
    task.geometry = band;
    if (SCORED) block_mask.begin<false>(params, item_number, band.rows, band.columns, first_row);
    const Part part{keys, first_row, key_head * params.group, item.q_start, k_start};
    task.locate(params, out, lse, part);
    return true;
  }
};

// `plan` and the scratch `memory` are null if the call has no plan, and `shown` if it has no lists.
// From block to block key heads vary fastest, since they lie side by side in memory.
extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
attention_decode(T *out, R *lse, Plan *plan, int *shown, u8 *memory, AttentionParams params,
                 Sharing sharing) {
  __shared__ Task task;
  __shared__ i64 unit, end;
  __shared__ bool has_work;
  const Worker worker{params, plan, {shown}, int(blockIdx.x / params.key_heads),
                      int(blockIdx.x % params.key_heads)};
  // The grid is sized for all the keys, so a sparse mask leaves most blocks spare.
  if (worker.lists && worker.number * plan->share >= plan->total) return;
  if (threadIdx.x < WARP) worker.find_plan(sharing);
  if (threadIdx.x == 0) {
    gqa_group = {params.group, Divisor::of(params.group)};
    unit = worker.number * shares.share, end = min(unit + shares.share, shares.total);
    if (plan && unit < end && worker.key_head == 0) {
      Split *own = Scratch(memory, params).splits + 2 * worker.number;
      own[0] = own[1] = {};
    }
  }
  for (;;) {
    __syncthreads();  // Every warp is done with the last task.
    const i64 next = unit;
    if (next >= end) return;
    __syncthreads();
    if (threadIdx.x < WARP) {
      const i64 item = last_item_up_to<WARP>(next, params.items - 1,
                                             [&](i64 i) { return worker.first_unit(i); });
      if (threadIdx.x == 0) has_work = worker.begin(task, unit, item, out, lse, memory);
      if constexpr (SCORED) {
        __syncwarp();
        const Range keys = has_work ? block_mask.trim<true>(task.block_keys) : Range{};
        __syncwarp();
        if (threadIdx.x == 0) task.block_keys = keys;
      }
    }
    __syncthreads();
    if (has_work) attend(task);
  }
}
