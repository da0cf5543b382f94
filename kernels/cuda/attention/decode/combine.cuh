// The last step of split-KV: joins the splits of each row tile, in a fixed order.
//
// Each split has left its row_max, and relative to that its row_sum and its undivided outputs. The
// grid is that of `attention_decode`, and the blocks that made a tile's splits share out its rows
// and features. So a tile with many splits also has many blocks to join them.
//
// Macros: T, VALUE_HEAD.
#include "attention/decode/plan.cuh"

constexpr int COMBINE_THREADS = 128;
constexpr int N = VALUE_HEAD % 4 == 0 ? 4 : 1;  // The features of a lane.
constexpr int AT_ONCE = 8;                      // The splits that a lane loads before it uses any.
constexpr int MOST_WAYS = 16;

struct Partial {
  RowStats stats{-infinity<R>(), 0};
  Pack<R, N> outputs{};

  INLINE void add(const Partial &other) {
    OnlineSoftmax joint{fmax(stats.row_max, other.stats.row_max)};
    const R own = weight_of(stats.row_max - joint.safe_max());
    const R theirs = weight_of(other.stats.row_max - joint.safe_max());
    stats = {joint.row_max, own * stats.row_sum + theirs * other.stats.row_sum};
    UNROLL for (int e = 0; e < N; e++) {
      outputs.at[e] = own * outputs.at[e] + theirs * other.outputs.at[e];
    }
  }
};

extern "C" __global__ void __launch_bounds__(COMBINE_THREADS)
attention_combine(T *out, R *lse, const Plan *plan, u8 *memory, AttentionParams params) {
  constexpr int WARPS_IN_BLOCK = COMBINE_THREADS / WARP, PACKS = VALUE_HEAD / N;
  const Scratch scratch(memory, params);
  const int worker = blockIdx.x / params.key_heads, key_head = blockIdx.x % params.key_heads;
  if (const Plan made = *plan; worker * made.share >= made.total) return;
  const int lane = threadIdx.x % WARP;
  for (int slot = 2 * worker; slot < 2 * worker + 2; slot++) {
    const Split split = scratch.splits[slot];
    // So many lanes take turns at the splits of the same features that each has few to wait for.
    int ways = 1, across = WARP;
    while (ways < MOST_WAYS && ways * AT_ONCE < split.count) ways *= 2, across /= 2;
    const int way = lane * ways / WARP;
    const int packs = split.rows * PACKS, stride = split.count * WARPS_IN_BLOCK * across;
    // Blocks vary faster than warps, so that a few rows are spread over many multiprocessors.
    for (int first = (threadIdx.x / WARP * split.count + split.index) * across; first < packs;
         first += stride) {
      const int pack = min(first + lane - way * across, packs - 1), row = pack / PACKS;
      Partial sum;
      NO_UNROLL for (int begin = 0; begin < split.count; begin += ways * AT_ONCE) {
        Partial loaded[AT_ONCE];
        UNROLL for (int i = 0; i < AT_ONCE; i++) {
          const int index = begin + i * ways + way;
          if (index >= split.count) break;
          const int source = Split::slot_of(worker - split.index, index);
          const i64 at = Scratch::first_row(params, source, key_head);
          loaded[i].stats = scratch.stats[at + row];
          loaded[i].outputs = load<N>(scratch.outputs + at * VALUE_HEAD + pack * N);
        }
        UNROLL for (int i = 0; i < AT_ONCE; i++) {
          if (begin + i * ways < split.count) sum.add(loaded[i]);
        }
      }
      NO_UNROLL for (int distance = across; distance < WARP; distance *= 2) {
        sum.add(shuffle_xor(sum, distance));
      }
      if (way > 0 || first + lane >= packs) continue;
      const u32 packed_row = split.first_row + row;
      const i64 place = (split.q_start + packed_row / params.group) * params.heads +
                        key_head * params.group + packed_row % params.group;
      const OnlineSoftmax softmax{sum.stats.row_max, sum.stats.row_sum};
      Pack<T, N> result;
      UNROLL for (int e = 0; e < N; e++) {
        const R value = sum.outputs.at[e] * reciprocal(softmax.row_sum);
        result.at[e] = narrow<T>(softmax.saw_a_key() ? value : 0);
      }
      store(out + place * VALUE_HEAD + pack % PACKS * N, result);
      if (pack % PACKS == 0) lse[place] = lse_of(softmax);
    }
  }
}
