// How a persistent block gets its work. One thread claims a task from the schedule, and publishes
// it to the block through a ring in shared memory. Which block takes a task changes no result.
//
// A block has one warpgroup that loads, and then WARPS warps that compute, 16 rows each.
//
// Macros: T, HEAD, TILE.
#include "attention/geometry.cuh"
#include "attention/sm90/schedule.cuh"
#include "common/mbarrier.cuh"

constexpr int CONSUMERS = THREADS / WARPGROUP;

// Some rows of one item and head, and the columns that they walk.
struct alignas(16) Task {
  Geometry geometry;  // Its `rows` are cut off at the end of this task's.
  Range columns;      // Never empty, though all of them may be hidden.
  i64 q_start, k_start;
  int first_row, head, item;
  int tiles;  // Of TILE columns. 0 says that there are no more tasks.
};

// Rows are keys, and `head` is a key head, if TRANSPOSED.
template <bool TRANSPOSED>
INLINE void claim(Task &task, Schedule *schedule, const AttentionParams &params) {
  const u32 heads = TRANSPOSED ? params.key_heads : params.heads;
  const u32 number = atomicAdd(&schedule->claimed, 1);
  if (number / heads >= __ldg(&schedule->tiles)) {
    task.tiles = 0;
    return;
  }
  const ScheduledTile from = schedule->list()[number / heads];
  task.q_start = from.q_start, task.k_start = from.k_start, task.item = from.item;
  Geometry band{from.queries, from.keys};
  band.set_band(params, from.item);
  if (TRANSPOSED) band = band.transposed();

  // An item's tasks go through a *section* of its heads at a time, whose columns stay in the L2
  // cache. Within a section they go tile by tile, so that the longest come first.
  constexpr u32 CACHED_COLUMNS = (8 << 20) / (2 * HEAD * sizeof(T));
  const u32 fitting = CACHED_COLUMNS / band.columns, group = params.group;
  const u32 section = min(TRANSPOSED ? max(fitting / group, 1u) : max(fitting, 1u) * group, heads);
  const u32 row_tiles = (band.rows - 1) / BLOCK_ROWS + 1, own = number - from.first_tile * heads;
  const u32 first_head = own / (section * row_tiles) * section;
  const u32 width = min(section, heads - first_head), in_section = own - first_head * row_tiles;
  const int turn = in_section / width;
  task.head = first_head + in_section % width;

  // Under a causal mask the first keys and the last queries have the most work. Tiles are laid
  // from that end, so that the one which is not full has the least.
  const int end = TRANSPOSED ? (turn + 1) * BLOCK_ROWS : band.rows - turn * BLOCK_ROWS;
  const int first_row = max(end - BLOCK_ROWS, 0);
  band.rows = min(end, band.rows);
  const Range seen = band.seen_by_any(first_row, BLOCK_ROWS);
  const Range columns = seen.is_empty() ? Range{0, 1} : seen;
  task.geometry = band, task.columns = columns, task.first_row = first_row;
  task.tiles = (columns.size() - 1) / TILE + 1;
}

// The loader runs up to two tasks ahead of the oldest that a consumer still holds.
typedef Ring<4> TaskRing;
__shared__ Task published[4];

// The whole warp must call this.
template <bool TRANSPOSED>
INLINE void publish_next(TaskRing &ring, Schedule *schedule, const AttentionParams &params) {
  ring.wait_until_free();
  if (is_elected()) {
    claim<TRANSPOSED>(published[ring.stage()], schedule, params);
    ring.full().arrive();
  }
  __syncwarp();
  ring.advance();
}

// A consumer releases the task once it has written its results. The loader need not: by then the
// consumers have used all that it loaded.
INLINE const Task &await_task(const TaskRing &ring) {
  ring.wait_until_full();
  return published[ring.stage()];
}

// These kernels have no repair, and no care for huge scores. Instead they flag the item, and the
// kernels on mma.sync, which run next, compute it again.
INLINE void flag_for_redo(const AttentionParams &params, const Task &task) {
  atomicOr(params.redo + task.item, 1);
}

// Consumer warpgroups start their products in turn. So the tensor cores work for one of them while
// the others take exponentials. All must take the same number of turns.
struct Turns {
  int consumer;

  INLINE void open() const {
    if (consumer == CONSUMERS - 1) pass();
  }
  INLINE void take() const { sync_at(1 + consumer, 2 * WARPGROUP); }
  INLINE void pass() const {
    arrive_at(consumer == CONSUMERS - 1 ? 1 : 2 + consumer, 2 * WARPGROUP);
  }
};
