// What one block of the forward pass has to do: which queries of which head, and the keys they see.
//
// Macros: T, VALUE_HEAD, VALUE_SLICES, SCORED, PAGED, DECODE, TENSOR_CORES, TILE.
#include "attention/repair.cuh"

typedef Choose<DECODE, GroupRows, Rows> QuerySource;
typedef Choose<PAGED, PagedRows, Rows> KeySource;

// The features of a slice of the values. Slices start at multiples of 64, as the swizzle needs.
constexpr int SLICE = VALUE_SLICES == 1 ? VALUE_HEAD : ((VALUE_HEAD - 1) / 128 + 1) * 64;
static_assert(VALUE_SLICES <= 2);

INLINE Range slice_of(int number) {
  const int first = number * SLICE, end = first + SLICE;
  return {first, SLICE * VALUE_SLICES == VALUE_HEAD ? end : min(end, VALUE_HEAD)};
}

struct alignas(2 * sizeof(R)) RowStats {
  R row_max, row_sum;
};

// The lse of a complete softmax.
INLINE R lse_of(const OnlineSoftmax &softmax) {
  const R largest = softmax.safe_max(), bits = log_base_two(softmax.row_sum);
  return SCORED ? largest + bits * R(LN_2) : (largest + bits) * R(LN_2);
}

struct alignas(16) Task {
  QuerySource q;
  KeySource k, v;
  T *out;  // The item's first row, in this block's head.
  R *lse;
  Geometry geometry;
  Range block_keys;  // Those that the block walks.
  int heads, first_query;
  R scale;   // Of scores, with SCORE_FACTOR.
  int head;  // Only if SCORED.
#if DECODE
  // Null unless the block has only a split of the keys. It then leaves its results here, undivided
  // and unrounded, for decode/combine.cuh.
  R *split_outputs;
  RowStats *split_stats;
  INLINE bool is_split() const { return split_outputs; }
#else
  INLINE bool is_split() const { return false; }
#endif

  // One thread calls this, once `geometry` is set.
  INLINE void locate(const AttentionParams &params, T *all_out, R *all_lse, Part part) {
    const u32 key_head = u32(part.head) / params.group;
    auto keys_in = [&](const Strided &array) -> KeySource {
      const Order order = geometry.column_order();
#if PAGED
      return {rows_of(order, array, 0, key_head), params.page_table + part.k_start,
              Divisor::of(params.page_size), params.page_size, geometry.columns - 1};
#else
      return rows_of(order, array, part.k_start, key_head);
#endif
    };
#if DECODE
    q = {rows_of({}, params.q, part.q_start, part.head), params.q.head_stride};
#else
    q = rows_of(geometry.row_order(), params.q, part.q_start, part.head);
#endif
    k = keys_in(params.k), v = keys_in(params.v);
    const i64 first_result = part.q_start * params.heads + part.head;
    out = all_out + first_result * VALUE_HEAD, lse = all_lse + first_result;
    heads = params.heads, first_query = part.first_row, block_keys = part.block_sees;
    scale = params.scale * SCORE_FACTOR;
    if (SCORED) head = part.head;
  }

  INLINE i64 place(int row) const {
    return i64(geometry.row_order().place(query_of(row))) * heads + head_of(0, row);
  }
  INLINE T *out_row(int row) const { return in_global(out) + place(row) * VALUE_HEAD; }

  // Calls write(to, divide) with the place of a row's outputs, and whether to divide by row_sum.
  template <class Write> INLINE void with_outputs_of(int row, Write write) const {
#if DECODE
    if (is_split()) {
      return write(in_global(split_outputs) + (row - first_query) * VALUE_HEAD, false);
    }
#endif
    write(out_row(row), true);
  }

  // Completes `row_sum`, and writes the row's lse.
  INLINE void finish(OnlineSoftmax &softmax, int row, int slice = 0) const {
    softmax.row_sum = sum_over_lanes<ScoreTile<TILE>::LANES>(softmax.row_sum);
    if (threadIdx.x % ROW_LANES != 0 || row >= geometry.rows || slice > 0) return;
#if DECODE
    if (is_split()) {
      in_global(split_stats)[row - first_query] = {softmax.row_max, softmax.row_sum};
      return;
    }
#endif
    in_global(lse)[place(row)] = lse_of(softmax);
  }

  // Writes the results of the warp whose rows start at `first`, each lane its own numbers.
  INLINE void write(OutputTile<SLICE> &outputs, OnlineSoftmax (&softmax)[THREAD_ROWS], int first,
                    int slice = 0) const {
    UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
      const int row = first + thread_row(m);
      finish(softmax[m], row, slice);
      if (row >= geometry.rows) continue;
      with_outputs_of(row, [&](auto *to, bool divide) {
        const R factor = times_kept_scale(divide ? reciprocal(softmax[m].row_sum) : 1);
        auto result = [&](R sum, int) { return softmax[m].saw_a_key() ? sum * factor : R(0); };
#if TENSOR_CORES
        const Range own = slice_of(slice);
        outputs.write_features<VALUE_HEAD % 2 == 0>(m, to + own.begin, own.size(), result);
#else
        outputs.write_row(m, to, result);
#endif
      });
    }
  }

  // Writes that warp's outputs again, by repair.cuh. An lse needs no repair. Nor do a split's
  // statistics: it never rescales lazily, so the repair arrives at the same row_max.
  INLINE void repair(int first, int slice = 0) const {
    const Range seen = geometry.seen_by_any(first);
    const Range keys{max(seen.begin, block_keys.begin), min(seen.end, block_keys.end)};
    repair_rows(geometry, first, [&](int row) {
      QuerySums<VALUE_HEAD> sums;
      auto add = [&](Pair pair, R weight, int key) { sums.row.add(weight * pair.kept, v, key); };
      if (!sums.walk(geometry, SCORED ? head : 0, row, keys, q, k, scale, true, add)) return;
      with_outputs_of(row, [&](auto *to, bool divide) {
        const R factor = divide ? reciprocal(sums.softmax.row_sum) : 1;
        sums.row.write(to, [&](R sum, int) { return sum * factor; }, slice_of(slice));
      });
    });
  }
};
