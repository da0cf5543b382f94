// Attention on tensor cores. Each warp owns WARP_QUERIES queries, and keeps their scores and
// outputs in registers. The block loads the next tile of keys and values while it works on this one.
#include "attention_task.cuh"
#include "mma.cuh"

typedef SharedRows<T, HEAD> KeyRows;  // Queries too.
typedef SharedRows<T, VALUE_HEAD> ValueRows;  // Outputs too.

// Products go in blocks of 16 queries, 16 keys and 16 features.
constexpr int QUERY_BLOCKS = WARP_QUERIES / 16, KEY_BLOCKS = TILE_KEYS / 16;
constexpr int QUAD = 4;  // The lanes that share a query.
constexpr bool QUERIES_FIT_IN_REGISTERS = QUERY_BLOCKS * (KeyRows::BLOCKS + ValueRows::BLOCKS) <= 16;

// Shared memory: each warp's queries, later its outputs; then two stages of keys and values.
constexpr int WARP_BYTES = WARP_QUERIES * (HEAD > VALUE_HEAD ? KeyRows::ROW_BYTES : ValueRows::ROW_BYTES);
constexpr int STAGE_BYTES = TILE_KEYS * (KeyRows::ROW_BYTES + ValueRows::ROW_BYTES);

struct Stage {
  KeyRows keys;
  ValueRows values;

  INLINE Stage(u8 *base) : keys{base}, values{base + TILE_KEYS * KeyRows::ROW_BYTES} {}

  INLINE void start_loading(const Task &task, int first, int end) const {
    keys.start_loading<TILE_KEYS, 16, THREADS, ALIGNED>(task.k.at(first), task.k.stride,
                                                        end - first, threadIdx.x);
    values.start_loading<TILE_KEYS, 16, THREADS, ALIGNED>(task.v.at(first), task.v.stride,
                                                          end - first, threadIdx.x);
  }
};

struct WarpState {
  const Task &task;
  const int first_query;
  const KeyRows queries;
  Fragment held_queries[QUERY_BLOCKS][KeyRows::BLOCKS];
  Accumulator outputs[QUERY_BLOCKS][2 * ValueRows::BLOCKS] = {};
  RunningSoftmax softmax[QUERY_BLOCKS][2];

  // A thread has two queries in each block of 16: accumulator entries 0, 1 and entries 2, 3.
  INLINE static int row_of(int block, int half) { return 16 * block + 8 * half + threadIdx.x % WARP / QUAD; }

  INLINE void hold_queries() {
    if constexpr (QUERIES_FIT_IN_REGISTERS) {
      UNROLL for (int m = 0; m < QUERY_BLOCKS; m++) {
        UNROLL for (int d = 0; d < KeyRows::BLOCKS; d++) held_queries[m][d] = queries.left(m, d);
      }
    }
  }

  // Takes in the tile that starts at `first_key`. On an EDGE some scores are masked, and blocks of
  // keys wholly outside `seen` are skipped.
  template <bool EDGE> INLINE void absorb(const Stage &stage, int first_key, Range seen) {
    auto is_live = [&](int n) {
      return !EDGE || (first_key + 16 * n < seen.end && first_key + 16 * (n + 1) > seen.begin);
    };

    Accumulator scores[QUERY_BLOCKS][2 * KEY_BLOCKS] = {};
    auto score = [&](int n, int d, const Fragment (&q)[QUERY_BLOCKS]) {
      const Fragment k = stage.keys.right_transposed(n, d);
      UNROLL for (int m = 0; m < QUERY_BLOCKS; m++) {
        mma<T>(scores[m][2 * n], q[m], k.reg[0], k.reg[1]);
        mma<T>(scores[m][2 * n + 1], q[m], k.reg[2], k.reg[3]);
      }
    };
    auto fetch = [&](int d, Fragment (&q)[QUERY_BLOCKS]) {
      UNROLL for (int m = 0; m < QUERY_BLOCKS; m++) {
        q[m] = QUERIES_FIT_IN_REGISTERS ? held_queries[m][d] : queries.left(m, d);
      }
    };
    Fragment q[QUERY_BLOCKS];
    if constexpr (EDGE) {  // One branch for each block of keys.
      UNROLL for (int n = 0; n < KEY_BLOCKS; n++) {
        if (!is_live(n)) continue;
        UNROLL for (int d = 0; d < KeyRows::BLOCKS; d++) fetch(d, q), score(n, d, q);
      }
    } else {  // One fetch for each block of queries.
      UNROLL for (int d = 0; d < KeyRows::BLOCKS; d++) {
        fetch(d, q);
        UNROLL for (int n = 0; n < KEY_BLOCKS; n++) score(n, d, q);
      }
    }

    UNROLL for (int m = 0; m < QUERY_BLOCKS; m++) {
      UNROLL for (int half = 0; half < 2; half++) {
        // The visible keys, counted from this thread's first one.
        const int my_key = first_key + 2 * (threadIdx.x % QUAD);
        const Range visible = task.seen_by_any(first_query + row_of(m, half), 1);
        const int begin = visible.begin - my_key, end = visible.end - my_key;
        float best = -infinity<float>();
        UNROLL for (int i = 0; i < 4 * KEY_BLOCKS; i++) {
          float &s = scores[m][i / 2][2 * half + i % 2];
          const int key = 8 * (i / 2) + i % 2;
          s = !EDGE || (key >= begin && key < end) ? task.scaled(s) : -infinity<float>();
          best = fmaxf(best, s);
        }
        const float shrink = softmax[m][half].raise_top<QUAD>(best);
        UNROLL for (Accumulator &o : outputs[m]) o[2 * half] *= shrink, o[2 * half + 1] *= shrink;
      }
    }

    UNROLL for (int n = 0; n < KEY_BLOCKS; n++) {
      if (!is_live(n)) continue;
      Fragment weights[QUERY_BLOCKS];
      UNROLL for (int m = 0; m < QUERY_BLOCKS; m++) {
        UNROLL for (int i = 0; i < 8; i++) {
          float &s = scores[m][2 * n + i / 4][i % 4];
          s = softmax[m][i / 2 % 2].weigh(s);
        }
        weights[m] = as_left_operand<T>(scores[m][2 * n], scores[m][2 * n + 1]);
      }
      UNROLL for (int d = 0; d < ValueRows::BLOCKS; d++) {
        const Fragment v = stage.values.right(n, d);
        UNROLL for (int m = 0; m < QUERY_BLOCKS; m++) {
          mma<T>(outputs[m][2 * d], weights[m], v.reg[0], v.reg[1]);
          mma<T>(outputs[m][2 * d + 1], weights[m], v.reg[2], v.reg[3]);
        }
      }
    }
  }

  // Outputs pass through the warp's shared memory, to leave in 16-byte stores.
  INLINE void write() {
    const int lane = threadIdx.x % WARP;
    __syncwarp();
    UNROLL for (int m = 0; m < QUERY_BLOCKS; m++) {
      UNROLL for (int half = 0; half < 2; half++) {
        RunningSoftmax &s = softmax[m][half];
        s.finish<QUAD>(task, first_query + row_of(m, half));
        const float reciprocal = __fdividef(1, s.sum);
        UNROLL for (int chunk = 0; chunk < ValueRows::CHUNKS; chunk++) {
          const float *o = outputs[m][chunk] + 2 * half;
          u8 *to = queries.base + ValueRows::offset(row_of(m, half), chunk) + 4 * (lane % QUAD);
          const u32 pair = pack_pair<T>(o[0] * reciprocal, o[1] * reciprocal);
          *reinterpret_cast<u32 *>(to) = s.saw_a_key() ? pair : 0;
        }
      }
    }
    __syncwarp();
    const int chunks = min(task.queries - first_query, WARP_QUERIES) * ValueRows::CHUNKS;
    _Pragma("unroll 4")
    for (u32 i = lane; i < chunks; i += WARP) {
      const int row = i / ValueRows::CHUNKS, chunk = i % ValueRows::CHUNKS;
      const auto elements = load<8>(reinterpret_cast<T *>(queries.base + ValueRows::offset(row, chunk)));
      T *to = task.out_row(first_query + row) + 8 * chunk;
      if constexpr (VALUE_HEAD % 8 == 0) {
        if (8 * chunk < VALUE_HEAD) store(to, elements);
      } else {
        UNROLL for (int e = 0; e < 8; e++) {
          if (8 * chunk + e < VALUE_HEAD) to[e] = elements.at[e];
        }
      }
    }
  }
};

INLINE void attend(const Task &task) {
  extern __shared__ uint4 shared_chunks[];
  u8 *shared = reinterpret_cast<u8 *>(shared_chunks);
  // Passing through a shuffle tells the compiler that the whole warp branches alike on this.
  const int warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0);
  WarpState state{task, task.first_query + warp * WARP_QUERIES, {shared + warp * WARP_BYTES}};
  auto stage = [&](int number) { return Stage(shared + WARPS * WARP_BYTES + number * STAGE_BYTES); };

  const bool has_queries = state.first_query < task.queries;
  const Range keys = task.seen_by_any(task.first_query, BLOCK_QUERIES);
  const Range any = task.seen_by_any(state.first_query, WARP_QUERIES);
  const Range all = task.seen_by_all(state.first_query, WARP_QUERIES);

  if (keys.begin < keys.end) {
    if (has_queries) {
      state.queries.start_loading<WARP_QUERIES, WARP_QUERIES, WARP, ALIGNED>(
          task.q.at(state.first_query), task.q.stride, task.queries - state.first_query,
          threadIdx.x % WARP);
    }
    stage(0).start_loading(task, keys.begin, keys.end);
    await_copies();
    __syncthreads();
    if (has_queries) state.hold_queries();
    for (int key = keys.begin, current = 0;; key += TILE_KEYS, current ^= 1) {
      const int next = key + TILE_KEYS;
      if (next < keys.end) stage(current ^ 1).start_loading(task, next, keys.end);
      if (has_queries && key >= all.begin && next <= all.end) {
        state.absorb<false>(stage(current), key, any);
      } else if (max(key, any.begin) < min(next, any.end)) {
        state.absorb<true>(stage(current), key, any);
      }
      if (next >= keys.end) break;
      // One barrier serves twice: the next stage is full, and every warp is done with this one.
      await_copies();
      __syncthreads();
    }
  }
  if (has_queries) state.write();
}
