// Which tile, of which group and head, a task computes, and over how much of k.
//
// Either m is ragged, or k is (K_RAGGED). Tasks are numbered with no gaps, group after group.
//
// Macros: K_RAGGED, TILE_M, TILE_N.
#include "matmul/matrices.cuh"

// A group's tiles go row by row through a *band* of so many columns of tiles. So the tiles that run
// at one time cover about a square, and most of what they read comes from the L2 cache.
constexpr u32 BAND = 2048 / TILE_N;

struct Batch {
  const i64 *a_starts, *b_starts, *offsets;  // The offsets are those of the ragged side.
  Lines<true, false> out;
  int groups, heads, m, k, n, split_bits;
};

// What the warps that multiply must know of a task.
struct alignas(16) Target {
  i64 offset;         // Of the tile's corner, in the result or among the partial sums.
  int rows, columns;  // No rows say that there are no more tasks.
  int depth;
  bool is_partial;
};

struct Task {
  Target target;
  int a_start, b_start, head, row, column, first;  // `first` is where its split of k starts.
};

// Finds tasks by their numbers, which must not fall. A warp holds 32 groups at a time, one in each
// lane. The whole warp must make each call.
class TaskFinder {
  const Batch &batch;
  int first_group = -WARP;
  u32 begin = 0, end = 0;  // The numbers of the tasks of this lane's group.

  INLINE u32 splits(int k) const { return (max(k - 1, 0) >> batch.split_bits) + 1; }
  INLINE static u32 tiles(u32 size, u32 tile) { return (size + tile - 1) / tile; }
  INLINE int length_of(int group) const { return Side<true>{batch.offsets}.of(group); }

  INLINE void take_next_groups() {
    const int lane = threadIdx.x % WARP, group = (first_group += WARP) + lane;
    u32 count = 0;
    if (group < batch.groups) {
      const int length = length_of(group);
      count = K_RAGGED ? splits(length) * tiles(batch.m, TILE_M) : tiles(length, TILE_M);
      count *= tiles(batch.n, TILE_N) * batch.heads;
    }
    u32 total = count;
    UNROLL for (int distance = 1; distance < WARP; distance *= 2) {
      const u32 earlier = __shfl_up_sync(ALL_LANES, total, distance);
      if (lane >= distance) total += earlier;
    }
    end = __shfl_sync(ALL_LANES, end, WARP - 1) + total, begin = end - count;
  }

  INLINE Task task_in(int group, u32 own) const {
    auto start = [&](const i64 *starts) { return starts ? int(__ldg(starts + group)) : group; };
    Task task;
    task.a_start = start(batch.a_starts), task.b_start = start(batch.b_starts);
    const int length = length_of(group), n = batch.n;
    const int m = K_RAGGED ? batch.m : length, k = K_RAGGED ? length : batch.k;

    const u32 down = tiles(m, TILE_M), across = tiles(n, TILE_N);
    const u32 matrix = own / (down * across), tile = own % (down * across);
    const u32 left = tile / (down * BAND) * BAND, width = min(BAND, across - left);
    const u32 in_band = tile - left * down, split = K_RAGGED ? matrix / batch.heads : 0;
    task.row = in_band / width * TILE_M, task.column = (left + in_band % width) * TILE_N;
    task.head = matrix - split * batch.heads, task.first = split << batch.split_bits;

    Target &target = task.target;
    target.rows = min(m - task.row, TILE_M), target.columns = min(n - task.column, TILE_N);
    target.depth = K_RAGGED ? min(u32(k - task.first), 1u << batch.split_bits) : k;
    target.is_partial = target.depth < k;
    target.offset = batch.out.at(group, task.head, task.row, task.column, m, n).offset;
    if (target.is_partial) {
      const i64 slot = (__ldg(batch.offsets + group) >> (batch.split_bits - 1)) + split;
      target.offset = ((slot * batch.heads + task.head) * m + task.row) * n + task.column;
    }
    return task;
  }

 public:
  INLINE explicit TaskFinder(const Batch &batch) : batch(batch) {}

  INLINE Task find(u32 number) {
    for (;; take_next_groups()) {
      if (const u32 later = __ballot_sync(ALL_LANES, number < end)) {
        const int lane = __ffs(later) - 1;
        return task_in(first_group + lane, number - __shfl_sync(ALL_LANES, begin, lane));
      }
      if (first_group + WARP >= batch.groups) return {};
    }
  }
};
