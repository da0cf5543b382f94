// Segmented merge sort. After `sort_partition`, one kernel sorts the pieces of each span, and one
// makes all the passes that merge the pieces of split items.
// Macros: THREADS, MIN_BLOCKS, GRAIN, INDICES, Place.
#include "common/async_copy.cuh"
#include "sort/queue.cuh"
#include "sort/tile.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
sort_partition(u8 *scratch, i64 spans, const i64 *offsets, i64 items) {
  const Queue queue(scratch, spans);
  if (blockIdx.x == 0 && threadIdx.x < WARP) queue.clear();
  MergePath{offsets, 1}.partition(queue.coords(), items, spans);
}

// Dynamic shared memory: the sources, the keys and the orders. Orders replace keys if INDICES.
extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
sort_tiles(Out *out, u8 *spare, i64 rows, u8 *scratch, i64 spans, i64 infinity, i64 flip,
           const Key *keys, const i64 *offsets) {
  __shared__ Span span;
  __shared__ Borders borders;
  __shared__ Task split[2];  // The head and the tail.
  const Queue queue(scratch, spans);
  if (threadIdx.x < sizeof(Span) / sizeof(uint4)) {
    reinterpret_cast<uint4 *>(&span)[threadIdx.x] =
        __ldg(reinterpret_cast<const uint4 *>(queue.coords() + blockIdx.x) + threadIdx.x);
  }
  borders.clear();
  __syncthreads();
  const int count = span.rows();
  if (count == 0) return;

  // The keys keep their place within a cache line.
  static_assert(TILE * sizeof(u16) % CACHE_LINE == 0);
  constexpr int LINE = CACHE_LINE / sizeof(Key);
  keys += span.first.row;
  u16 *sources = dynamic_shared<u16>();
  Key *room = reinterpret_cast<Key *>(sources + TILE);
  Key *cells = room + reinterpret_cast<u64>(keys) / sizeof(Key) % LINE;
  Key *orders = INDICES ? cells : room + LINE + TILE;
  for_each_access(keys, 0, count, [&](int row, auto unit) {
    start_copy<sizeof(unit)>(cells + row, keys + row);
  });
  u16 *bounds = sources;
  MergePath{offsets, 1}.load_bounds(span, bounds);
  if (const int side = threadIdx.x / WARP; side < 2 && (side ? span.has_tail() : span.has_head())) {
    const Task task = Task::beside(side ? span.last : span.first, blockIdx.x + side, !side);
    if (threadIdx.x % WARP == 0) split[side] = task;
    queue.list(task);
  }
  await_copies();
  __syncthreads();

  const Ordering order_of(infinity, flip);
  _Pragma("unroll 3")
  for (int row = threadIdx.x; row < count; row += THREADS) orders[row] = order_of(cells[row]);
  const bool has_long_piece = __syncthreads_or(borders.mark(bounds, span.pieces()));
  rank_runs(orders, borders, count, sources);
  __syncthreads();
  if (has_long_piece) {
    merge_runs(orders, borders, count, sources);
    __syncthreads();
  }

  const int head_end = span.has_head() ? borders.piece_of(0).end : 0;
  const int tail_begin = span.has_tail() ? count - span.last.before : count;
  NO_UNROLL for (int part = 0; part < 3; part++) {  // The head, the whole items, the tail.
    const int begin = part == 0 ? 0 : part == 1 ? head_end : tail_begin;
    const int end = part == 0 ? head_end : part == 1 ? tail_begin : count;
    if (begin == end) continue;
    const int passes = part == 1 ? 0 : split[part / 2].passes();
    const Place earlier = part == 0 ? span.first.before : 0;
    Buffers{out, spare, rows}.write(
        passes, span.first.row, begin, end, [&](int row) { return cells[sources[row]]; },
        [&](int row) { return earlier + (sources[row] - borders.begin_of(row)); });
  }
}

// What travels with an order through a merge: its place, or the bits that it was made from.
typedef Choose<INDICES, Place, Key> Payload;

// Dynamic shared memory: the sources, the orders and the payloads. Other blocks of this launch
// write the buffers, so every read of those goes past the L1 cache.
extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
sort_merges(Out *out, u8 *spare, i64 rows, u8 *scratch, i64 spans, i64 infinity, i64 flip) {
  __shared__ u32 listed[Queue::MOST_PASSES];
  __shared__ Task task;
  __shared__ int pass;
  __shared__ i64 lefts[2], rights[2];  // The rows that the task reads in each run: from, to.
  const Queue queue(scratch, spans);
  if (threadIdx.x < Queue::MOST_PASSES) listed[threadIdx.x] = queue.header->listed[threadIdx.x];
  __syncthreads();
  if (listed[0] == 0) return;

  const Buffers buffers{out, spare, rows};
  const auto order_of = [=](Key key) { return INDICES ? key : Ordering(infinity, flip)(key); };
  u16 *sources = dynamic_shared<u16>();
  Key *orders = reinterpret_cast<Key *>(sources + TILE);
  Payload *payloads = reinterpret_cast<Payload *>(orders + TILE);
  while (true) {
    if (threadIdx.x == 0) pass = queue.claim(listed, task);
    __syncthreads();
    if (pass < 0) return;
    const int passes_left = task.passes() - pass;
    const Key *keys = buffers.keys(passes_left) + task.start;

    // The merge-path search: a warp for each end of the piece finds the left run's rows before it.
    if (const int side = threadIdx.x / WARP; side < 2) {
      const i64 group = task.group(pass), half = i64(1) << pass;
      const i64 middle = task.border(group + half), row = task.border(task.piece + side);
      const i64 sum = row + middle;
      const i64 low = max(task.border(group), sum - task.border(group + 2 * half));
      const i64 left = low + last_item_up_to<WARP>(0, min(row, middle) - low, [&](i64 taken) {
        const i64 last = low + taken - 1;
        return order_of(__ldcg(keys + last)) > order_of(__ldcg(keys + (sum - 1 - last)));
      });
      if (threadIdx.x % WARP == 0) lefts[side] = left, rights[side] = sum - left;
    }
    __syncthreads();

    const int middle = lefts[1] - lefts[0];
    const Runs runs{0, middle, middle + int(rights[1] - rights[0])};
    const auto fetch = [&](const auto *item, auto &batch) {
      const auto *left = item + lefts[0], *right = item + (rights[0] - middle);
      UNROLL for (int i = 0, row = threadIdx.x; i < GRAIN; i++, row += THREADS) {
        if (row < runs.end) batch[i] = __ldcg((row < middle ? left : right) + row);
      }
    };
    // Without the zeros these would hold registers from one task to the next.
    Key own_keys[GRAIN] = {};
    Place own_places[GRAIN] = {};
    fetch(keys, own_keys);
    if constexpr (INDICES) fetch(buffers.places(passes_left) + task.start, own_places);
    UNROLL for (int i = 0, row = threadIdx.x; i < GRAIN; i++, row += THREADS) {
      if (row >= runs.end) continue;
      orders[row] = order_of(own_keys[i]);
      payloads[row] = INDICES ? own_places[i] : own_keys[i];
    }
    __syncthreads();

    if (const int first = threadIdx.x * GRAIN; first < runs.end) {
      int merged[GRAIN];
      runs.merge(orders, [](int row) { return row; }, first, merged);
      UNROLL for (int i = 0; i < GRAIN; i++) sources[first + i] = merged[i];
    }
    __syncthreads();

    const auto payload = [&](int row) { return payloads[sources[row]]; };
    buffers.write(
        passes_left - 1, task.start + task.border(task.piece), 0, runs.end,
        [&](int row) { return INDICES ? orders[sources[row]] : Key(payload(row)); }, payload);
    __syncthreads();
    if (threadIdx.x == 0) queue.finish(task, pass);
  }
}
