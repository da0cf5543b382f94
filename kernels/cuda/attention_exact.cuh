// Attention in plain float32 or float64 arithmetic, for those dtypes and for halves on sm_75.
//
// A warp is 4 groups of 8 lanes. A group shares THREAD_QUERIES queries: its lanes divide the keys
// between them to make scores, and then the features to make outputs.
//
// Defines: those of attention.cu.
#include "attention_task.cuh"

constexpr int GROUP = 8, GROUPS = WARP / GROUP;
constexpr int THREAD_QUERIES = WARP_QUERIES / GROUPS, THREAD_KEYS = TILE_KEYS / GROUP;
constexpr int VECTOR = 16 / sizeof(R);
typedef Pack<R, VECTOR> Vector;

// Widths in vectors. An odd pitch spreads a column of 8 rows over all the banks.
constexpr int KEY_WIDTH = (HEAD + VECTOR - 1) / VECTOR, KEY_PITCH = KEY_WIDTH | 1;
constexpr int THREAD_OUTPUTS = (VALUE_HEAD + GROUP * VECTOR - 1) / (GROUP * VECTOR);
constexpr int VALUE_WIDTH = THREAD_OUTPUTS * GROUP;
constexpr int WEIGHT_PITCH = TILE_KEYS + GROUP;  // In numbers.
static_assert(16 * (BLOCK_QUERIES * KEY_PITCH + TILE_KEYS * (KEY_PITCH + VALUE_WIDTH)) +
                  sizeof(R) * BLOCK_QUERIES * WEIGHT_PITCH == SHARED_BYTES,
              "as the launcher has it");

// Starts loading `count` rows of SIZE numbers as `rows` rows of WIDTH vectors, padded with zeros.
template <int SIZE, int WIDTH, int PITCH>
INLINE void start_loading(Vector *tile, Rows from, int first, int count, int rows) {
  for (u32 i = threadIdx.x; i < rows * WIDTH; i += THREADS) {
    const int row = i / WIDTH, column = i % WIDTH * VECTOR;
    const T *source = from.at(first + row) + column;
    Vector *to = tile + row * PITCH + i % WIDTH;
    if (ALIGNED && is_same<T, R> && row < count && column < SIZE) {
      start_copy<16>(to, source);
    } else {
      Vector numbers = {};
      UNROLL for (int e = 0; e < VECTOR; e++) {
        if (!(ALIGNED && is_same<T, R>) && row < count && column + e < SIZE) {
          numbers.at[e] = widen(source[e]);
        }
      }
      store_shared(to->at, numbers);
    }
  }
}

INLINE void attend(const Task &task) {
  Vector *queries = dynamic_shared<Vector>();
  Vector *keys = queries + BLOCK_QUERIES * KEY_PITCH;
  Vector *values = keys + TILE_KEYS * KEY_PITCH;
  R *weights = reinterpret_cast<R *>(values + TILE_KEYS * VALUE_WIDTH);

  const int lane = threadIdx.x % GROUP, warp_row = threadIdx.x / WARP * WARP_QUERIES;
  // This thread's query m, within the block.
  auto row = [&](int m) { return warp_row + m * GROUPS + int(threadIdx.x % WARP / GROUP); };
  const Range block_sees = task.block_keys;
  const Range warp_sees = task.seen_by_any(task.first_query + warp_row, WARP_QUERIES);

  Vector outputs[THREAD_QUERIES][THREAD_OUTPUTS] = {};
  RunningSoftmax softmax[THREAD_QUERIES];
  for (int first_key = block_sees.begin; first_key < block_sees.end; first_key += TILE_KEYS) {
    if (first_key == block_sees.begin) {
      const int count = min(task.queries - task.first_query, BLOCK_QUERIES);
      const int rows = (count + WARP_QUERIES - 1) / WARP_QUERIES * WARP_QUERIES;
      start_loading<HEAD, KEY_WIDTH, KEY_PITCH>(queries, task.q, task.first_query, count, rows);
    } else {
      __syncthreads();
    }
    const int count = block_sees.end - first_key;
    start_loading<HEAD, KEY_WIDTH, KEY_PITCH>(keys, task.k, first_key, count, TILE_KEYS);
    start_loading<VALUE_HEAD, VALUE_WIDTH, VALUE_WIDTH>(values, task.v, first_key, count,
                                                        TILE_KEYS);
    await_copies();
    __syncthreads();
    const int live_keys = min(warp_sees.end - first_key, TILE_KEYS);
    if (live_keys <= 0 || first_key + TILE_KEYS <= warp_sees.begin) continue;

    R scores[THREAD_QUERIES][THREAD_KEYS] = {};
    _Pragma("unroll 2")
    for (int d = 0; d < KEY_WIDTH; d++) {
      Vector k[THREAD_KEYS];
      UNROLL for (int n = 0; n < THREAD_KEYS; n++) {
        k[n] = load<VECTOR>(keys[(n * GROUP + lane) * KEY_PITCH + d].at);
      }
      UNROLL for (int m = 0; m < THREAD_QUERIES; m++) {
        const Vector q = load<VECTOR>(queries[row(m) * KEY_PITCH + d].at);
        UNROLL for (int n = 0; n < THREAD_KEYS; n++) {
          UNROLL for (int e = 0; e < VECTOR; e++) scores[m][n] += q.at[e] * k[n].at[e];
        }
      }
    }

    UNROLL for (int m = 0; m < THREAD_QUERIES; m++) {
      const Range visible = task.seen_by(task.first_query + row(m));
      R best = -infinity<R>();
      UNROLL for (int n = 0; n < THREAD_KEYS; n++) {
        const int key = first_key + n * GROUP + lane;
        const bool is_seen = key >= visible.begin && key < visible.end;
        scores[m][n] = is_seen ? task.scaled(scores[m][n]) : -infinity<R>();
        best = fmax(best, scores[m][n]);
      }
      const R shrink = softmax[m].raise_top<GROUP>(best);
      UNROLL for (Vector &output : outputs[m]) {
        UNROLL for (R &number : output.at) number *= shrink;
      }
      UNROLL for (int n = 0; n < THREAD_KEYS; n++) {
        weights[row(m) * WEIGHT_PITCH + n * GROUP + lane] = softmax[m].weigh(scores[m][n]);
      }
    }
    __syncwarp();

    for (int key = 0; key < live_keys; key += VECTOR) {
      Vector w[THREAD_QUERIES];
      UNROLL for (int m = 0; m < THREAD_QUERIES; m++) {
        w[m] = load<VECTOR>(weights + row(m) * WEIGHT_PITCH + key);
      }
      UNROLL for (int n = 0; n < VECTOR; n++) {
        UNROLL for (int d = 0; d < THREAD_OUTPUTS; d++) {
          const Vector v = load<VECTOR>(values[(key + n) * VALUE_WIDTH + d * GROUP + lane].at);
          UNROLL for (int m = 0; m < THREAD_QUERIES; m++) {
            UNROLL for (int e = 0; e < VECTOR; e++) outputs[m][d].at[e] += w[m].at[n] * v.at[e];
          }
        }
      }
    }
  }

  UNROLL for (int m = 0; m < THREAD_QUERIES; m++) {
    const int query = task.first_query + row(m);
    softmax[m].finish<GROUP>(task, query);
    if (query >= task.queries) continue;
    T *out = task.out_row(query);
    const R share = reciprocal(softmax[m].sum);
    UNROLL for (int d = 0; d < THREAD_OUTPUTS; d++) {
      const int column = (d * GROUP + lane) * VECTOR;
      Pack<T, VECTOR> result;
      UNROLL for (int e = 0; e < VECTOR; e++) {
        result.at[e] = narrow<T>(softmax[m].saw_a_key() ? outputs[m][d].at[e] * share : R(0));
        if (VALUE_HEAD % VECTOR && column + e < VALUE_HEAD) out[column + e] = result.at[e];
      }
      if (VALUE_HEAD % VECTOR == 0 && column < VALUE_HEAD) store(out + column, result);
    }
  }
}
