// The backward pass's shared memory, and the three warps that fill it.
//
// Every row has two operands. The *first* is q or k, and makes the scores. The *second* is d_out or
// v, and makes the gradients of the weights. The walked columns have a ring of tiles for each, of
// FIRST_STAGES and SECOND_STAGES. The held rows have one ring of HELD_STAGES, in which a stage has
// the rows of one consumer. So even a single spare stage lets the next task start at once.
//
// Macros: T, HEAD, D_Q, D_K, D_V, WARPS, TILE, HELD_STAGES, FIRST_STAGES, SECOND_STAGES,
// SHARED_BYTES.
#include "attention/sm90/tasks.cuh"
#include "common/tma.cuh"
#include "common/wgmma.cuh"

constexpr bool TRANSPOSED = !D_Q;      // Rows are keys, and columns are queries.
constexpr bool D_SCORES = D_Q || D_K;  // d_v alone needs only the weights.
static_assert(D_Q != (D_K || D_V));
// An operand that is added to a gradient is still in use when the next tile begins.
static_assert(HELD_STAGES >= CONSUMERS && FIRST_STAGES > D_SCORES && SECOND_STAGES > D_V);

typedef SharedTile<WARPGROUP_ROWS, HEAD> HeldTile;
typedef SharedTile<TILE, HEAD> WalkedTile;

// What a tile's queries bring to their pairs: weight = exp2(score * scale - shift), and
// d_score = weight * (d_weight - delta). It shares the ring of the first operand.
struct TileTerms {
  float shifts[TILE], deltas[TILE];
};

constexpr int HELD_OPERANDS = 1 + D_SCORES;
constexpr int HELD_BYTES = HELD_STAGES * HELD_OPERANDS * HeldTile::BYTES;
constexpr int TILE_BYTES = HELD_BYTES + (FIRST_STAGES + SECOND_STAGES) * WalkedTile::BYTES;
static_assert(TILE_BYTES + TRANSPOSED * FIRST_STAGES * sizeof(TileTerms) == SHARED_BYTES);

// Each thread's own places in the rings.
struct Pipeline {
  TaskRing tasks;
  Ring<HELD_STAGES> held;
  Ring<FIRST_STAGES> firsts;
  Ring<SECOND_STAGES> seconds;

  INLINE Pipeline() {
    constexpr int STAGES = HELD_STAGES + FIRST_STAGES + SECOND_STAGES;
    __shared__ u64 barriers[(TaskRing::BYTES + Ring<STAGES>::BYTES) / 8];
    tasks.barriers = shared_address(barriers), held.barriers = tasks.barriers + tasks.BYTES;
    firsts.barriers = held.barriers + held.BYTES, seconds.barriers = firsts.barriers + firsts.BYTES;
  }
  INLINE void init() const {
    tasks.init(1, WARPS), held.init(1, WARPGROUP / WARP);
    firsts.init(1 + TRANSPOSED * WARP, WARPS), seconds.init(1, WARPS);
  }

  INLINE HeldTile held_tile(int operand) const {
    return HeldTile{aligned_dynamic_shared()}[HELD_OPERANDS * held.stage() + operand];
  }
  INLINE WalkedTile first_tile() const { return walked_tiles()[firsts.stage()]; }
  INLINE WalkedTile second_tile() const { return walked_tiles()[FIRST_STAGES + seconds.stage()]; }
  INLINE TileTerms &terms() const {
    return reinterpret_cast<TileTerms *>(dynamic_shared<u8>() + TILE_BYTES)[firsts.stage()];
  }

 private:
  INLINE static WalkedTile walked_tiles() { return {aligned_dynamic_shared() + HELD_BYTES}; }
};

// The queries' pass leaves its terms in global memory, as (heads, 2, queries), for the keys' pass.
template <class X> INLINE X *shifts_of(X *terms, const AttentionParams &params, int head) {
  return terms + 2 * head * params.query_total;
}

// Keys walk their queries in one *lap* for each query head of the GQA group.
INLINE int laps_of(const AttentionParams &params) { return TRANSPOSED ? params.group : 1; }

struct Maps {
  const TensorMap &first, &second;
};

// One warp loads each ring, so that a full ring holds up no other. No warp may read a task after
// its last load for it, since the consumers may then release the task.
struct Loader {
  Pipeline pipeline;
  const AttentionParams &params;

  INLINE void load_held(Maps maps, const T *out) {
    for (auto &ring = pipeline.held;; pipeline.tasks.advance()) {
      const Task &task = await_task(pipeline.tasks);
      if (uniform(task.tiles) == 0) return;
      const int start = TRANSPOSED ? task.k_start : task.q_start, head = task.head;
      const int first_row = task.first_row, rows = task.geometry.rows;
      if (D_Q) prefetch_outputs(out, start + first_row, rows - first_row, head);
      __syncwarp();
      NO_UNROLL for (int consumer = 0; consumer < CONSUMERS; consumer++, ring.advance()) {
        // A consumer with no rows gets the last one, and writes nothing.
        const int first = min(first_row + consumer * WARPGROUP_ROWS, rows - 1);
        const int count = min(rows - first, WARPGROUP_ROWS);
        ring.wait_until_free();
        if (is_elected()) {
          ring.full().arrive_expecting(HELD_OPERANDS * HeldTile::BYTES);
          UNROLL for (int i = 0; i < HELD_OPERANDS; i++) {
            const TensorMap &map = i ? maps.second : maps.first;
            start_ragged_load(pipeline.held_tile(i), map, start + first, count, head, ring.full());
          }
        }
      }
    }
  }

  // This warp also claims the tasks.
  INLINE void load_firsts(const TensorMap &map, const float *terms, Schedule *schedule) {
    TaskRing publishing = pipeline.tasks;
    publish_next<TRANSPOSED>(publishing, schedule, params);
    walk([&](int first, int count, int head, bool is_time_to_claim) {
      fill_stage(pipeline.firsts, pipeline.first_tile(), map, first, count, head);
      if (TRANSPOSED) load_terms(shifts_of(terms, params, head) + first, count);
      pipeline.firsts.advance();
      if (is_time_to_claim) publish_next<TRANSPOSED>(publishing, schedule, params);
    });
    if (TRANSPOSED) await_copies();  // A thread's arrivals must not outlive it.
  }

  INLINE void load_seconds(const TensorMap &map) {
    walk([&](int first, int count, int head, bool) {
      fill_stage(pipeline.seconds, pipeline.second_tile(), map, first, count, head);
      pipeline.seconds.advance();
    });
  }

 private:
  // Calls visit(first row in the array, count, head, is_time_to_claim) for each tile of each task.
  // That time is late enough to keep the longest tasks first, and early enough to hide the latency.
  template <class Visit> INLINE void walk(Visit visit) {
    for (;; pipeline.tasks.advance()) {
      const Task &task = await_task(pipeline.tasks);
      const int steps = uniform(task.tiles) * laps_of(params);
      if (steps == 0) return;
      const int start = TRANSPOSED ? task.q_start : task.k_start;
      const Range columns{start + task.columns.begin, start + task.columns.end};
      int head = TRANSPOSED ? task.head * params.group : u32(task.head) / params.group;
      int first = columns.begin;
      __syncwarp();
      NO_UNROLL for (int step = 0; step < steps; step++) {
        visit(first, min(columns.end - first, TILE), head, step == max(steps - 2, 0));
        if (columns.end - first > TILE) first += TILE;
        else first = columns.begin, head++;
      }
    }
  }

  // The consumers read them from global memory, for `delta`.
  INLINE void prefetch_outputs(const T *out, i64 first, int count, int head) const {
    NO_UNROLL for (int i = threadIdx.x % WARP; i < count; i += WARP) {
      const T *row = out + ((first + i) * params.heads + head) * HEAD;
      UNROLL for (int column = 0; column < HEAD; column += CACHE_LINE / sizeof(T)) {
        asm volatile("prefetch.global.L2 [%0];" :: "l"(row + column));
      }
    }
  }

  // Those past `count` become zeros.
  INLINE void load_terms(const float *shifts, int count) const {
    TileTerms &to = pipeline.terms();
    NO_UNROLL for (int i = threadIdx.x % WARP; i < TILE; i += WARP) {
      const float *from = shifts + min(i, count - 1);
      start_copy_or_zero<sizeof(float)>(to.shifts + i, from, i < count);
      start_copy_or_zero<sizeof(float)>(to.deltas + i, from + params.query_total, i < count);
    }
    pipeline.firsts.full().arrive_after_copies();
  }
};
