// The struct that describes an attention problem to every kernel. It carries the `AttentionParams`
// or the `NeighborhoodParams` of interface.py, which says what the fields mean. params.py mirrors
// it field for field. Whatever a problem or a kernel has no use for is zero.
//
// Macros: T.
#include "common/numbers.cuh"

typedef Real<T> R;       // The type of scores and sums.
constexpr int AXES = 3;  // Of a neighborhood. One with fewer has a length of 1 along the last ones.

struct Strided {  // (rows, heads, features). Strides are in elements.
  const T *data;
  i64 row_stride, head_stride;
};

struct PerPair {  // Absent if `values` is null. Strides are in bytes.
  u8 *values;
  const i64 *starts;
  i64 row_stride, head_stride;
  int by_query, by_key;
};

// The mask in 16 x 16 pairs. Word i has query i in its low half and i + 8 in its high half, as the
// rows of an `mma` are paired, and a bit for each key.
typedef Pack<u32, 8> CellBits;

struct Scoring {
  PerPair mask, bias;
  PerPair extra;  // Depends on the kernel: the bias's gradient or tangent, or the weights.
  u32 *mask_maps[2];  // That of mask_map.cuh and its transpose. Null if the mask has none.
  CellBits *mask_bits;  // Of the map's mixed cells, or null.
  const R *slopes;
  const u64 *held_seed;  // Replaces `seed` unless it is null.
  u64 seed, threshold;
  double softcap, kept_scale;
};

struct Window {
  int size, stride, dilation, causal;
};

struct AttentionParams {
  Strided q, k, v, d_out, t_q, t_k, t_v;
  const i64 *q_offsets, *k_offsets, *k_lengths;
  i64 items, query_total;
  double scale;
  int heads, key_heads, group;  // GQA: `group` query heads share each key head.
  int left, right, top_left;
  int page_size;
  int least_length, most_length;  // Of the items that this launch computes. Both are included.
  int *redo;  // (items). Not 0 if a kernel of sm90/ has left the item to the general kernels.
  const int *page_table;  // (items, most_pages)
  i64 most_pages;
  Scoring scoring;
  const i64 *sizes[AXES];
  Window windows[AXES];
};

// Whether this launch computes an item, in any pass. Other launches compute the other items. Large
// tiles pay only if both sides fill them, so an item's *length* is that of its shorter side.
INLINE bool takes(const AttentionParams &params, i64 queries, i64 keys) {
  const i64 length = min(queries, keys);
  return params.least_length <= length && length <= params.most_length;
}
