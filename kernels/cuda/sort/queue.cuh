// The queue of merges that finish the items which were split between spans.
//
// Pass p merges an item's pieces in *groups* of 2^(p + 1). A *task* writes the rows of one piece in
// one pass, so no task is larger than a tile. Tiles list the tasks, pass by pass, and blocks claim
// them with tickets in that order. A task waits only for tasks of the pass before. Their tickets
// are earlier, so running blocks hold them, and no order of scheduling can deadlock.
//
// Macros: QUEUE_BYTES, SPAN, TASK_BYTES.
#include "common/merge_path.cuh"

// One piece of a split item.
struct alignas(16) Task {
  i64 start, length;    // The item's rows.
  u32 owner;            // The span that the item starts in,
  int first_rows;       // and how many of its rows lie there.
  u32 piece, pieces;

  // For the piece just after, or else just before, the coordinate at the start of span `index`.
  INLINE static Task beside(Coord coord, i64 index, bool after) {
    const i64 before = coord.spans_before();
    return {coord.row - coord.before, coord.before + coord.after, u32(index - before),
            int(coord.before - (before - 1) * SPAN), u32(before - !after),
            u32(before + coord.spans_after())};
  }

  INLINE int passes() const { return 32 - __clz(pieces - 1); }

  // The item's rows before piece `index`, or all of them if there is no such piece.
  INLINE i64 border(i64 index) const {
    return index == 0 ? 0 : index >= pieces ? length : first_rows + (index - 1) * SPAN;
  }

  // The first piece of this one's group.
  INLINE i64 group(int pass) const { return piece & -(i64(2) << pass); }

  // A number for each piece of the batch: a span has at most a head and a tail.
  INLINE i64 slot(i64 index) const { return 2 * (owner + index) + (index == 0); }
};

// The scratch memory: a header, the spans' coordinates, and each pass's tasks and counters.
struct Queue {
  static constexpr int MOST_PASSES = WARP;
  struct alignas(16) Header {
    u64 tickets;
    u32 listed[MOST_PASSES];
  };
  static_assert(sizeof(Header) <= QUEUE_BYTES && sizeof(Task) + sizeof(u32) == TASK_BYTES,
                "as the launcher has it");

  Header *header;
  i64 spans;
  int passes;  // The most that any item could need.

  INLINE Queue(u8 *scratch, i64 spans)
      : header(reinterpret_cast<Header *>(scratch)), spans(spans),
        passes(64 - __clzll(spans - 1)) {}

  INLINE Coord *coords() const {
    return reinterpret_cast<Coord *>(reinterpret_cast<u8 *>(header) + QUEUE_BYTES);
  }
  INLINE Task *tasks(int pass) const {
    return reinterpret_cast<Task *>(coords() + spans + 1) + pass * 2 * spans;
  }
  // At the slot of a group's first piece: how many of its pieces have been through the pass before.
  INLINE u32 *arrivals(int pass) const {
    return reinterpret_cast<u32 *>(tasks(passes)) + pass * 2 * spans;
  }

  // A whole warp calls these two, the first in an earlier launch than the second.
  INLINE void clear() const {
    header->listed[threadIdx.x % WARP] = 0;
    if (threadIdx.x % WARP == 0) header->tickets = 0;
  }
  INLINE void list(Task task) const {
    const int pass = threadIdx.x % WARP;
    if (pass >= task.passes()) return;
    tasks(pass)[atomicAdd(header->listed + pass, 1)] = task;
    arrivals(pass)[task.slot(task.piece)] = 0;
  }

  // Takes the next task and waits until it can start. Returns its pass, or -1 if none is left.
  // One thread calls this, and a barrier must follow. `listed` is a copy of the header's.
  INLINE int claim(const u32 *listed, Task &task) const {
    u64 ticket = atomicAdd(&header->tickets, 1);
    int pass = 0;
    NO_UNROLL while (pass < passes && ticket >= listed[pass]) ticket -= listed[pass++];
    if (pass == passes) return -1;
    task = tasks(pass)[ticket];
    if (pass > 0) {
      // The tasks awaited are also the last to read the rows that this one will overwrite.
      const i64 first = task.group(pass);
      const u32 members = min(i64(2) << pass, task.pieces - first);
      const volatile u32 *arrived = arrivals(pass) + task.slot(first);
      while (*arrived != members) __nanosleep(100);
      __threadfence();
    }
    return pass;
  }

  // One thread calls this, after a barrier that follows the block's writes.
  INLINE void finish(const Task &task, int pass) const {
    if (pass + 1 == task.passes()) return;
    __threadfence();
    atomicAdd(arrivals(pass + 1) + task.slot(task.group(pass + 1)), 1);
  }
};
