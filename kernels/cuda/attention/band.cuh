// The geometry of plain attention: each row sees a run of columns, and the runs form a band.
//
// Macros: SCORED, PAGED, WARP_ROWS.
#include "attention/scoring.cuh"
#include "attention/skipping.cuh"

struct Order {
  static constexpr bool IS_EVEN = true;  // Successive numbers are evenly spaced in memory.
  INLINE int place(int number) const { return number; }
};

// Rows and columns are numbered within their item, which the caller keeps below 2**29 of each.
struct Geometry {
  int rows, columns;
  int reach_back, reach_ahead;  // Query i sees columns i - reach_back to i + reach_ahead.

  // The rows must be queries. One thread calls this, for the whole block.
  INLINE void set_band(const AttentionParams &params, i64 item) {
    const int shift = params.top_left ? 0 : columns - rows;
    reach_back = params.left < 0 ? rows : params.left - shift;
    reach_ahead = params.right < 0 ? columns : params.right + shift;
    if (SCORED) scorer.begin(params, item, rows, columns, shift);
  }
  INLINE Geometry transposed() const { return {columns, rows, reach_ahead, reach_back}; }
  INLINE Order row_order() const { return {}; }
  INLINE Order column_order() const { return {}; }

  // The columns that some row in [first, first + count) sees.
  INLINE Range seen_by_any(int first, int count = WARP_ROWS) const {
    if (first >= rows) return {0, 0};
    const int last = min(first + count, rows) - 1;
    return {max(query_of(first) - reach_back, 0), min(query_of(last) + reach_ahead + 1, columns)};
  }
  // The columns that the block whose rows start at `first` walks.
  INLINE Range walked_from(int first) const {
    const Range seen = seen_by_any(first, BLOCK_ROWS);
    return SCORED ? scorer.dropout.widened(seen) : seen;
  }
  // The columns that one row sees. A row past the last stands in for the last.
  INLINE Range seen_by(int row) const { return seen_by_any(min(row, rows - 1), 1); }
  INLINE bool sees(int row, int column) const { return seen_by(row).covers(column, 1); }
  INLINE bool sees_nothing(int row) const { return seen_by(row).is_empty(); }
  // The columns that all of a warp's rows see.
  INLINE Range seen_by_all(int first) const {
    const int last = min(first + WARP_ROWS, rows) - 1;
    return {max(query_of(last) - reach_back, 0), min(query_of(first) + reach_ahead + 1, columns)};
  }
};

// A band's mask follows from its two reaches, so it needs no memory.
template <int COLUMNS> struct Mask {
  static constexpr int BYTES = 0;
  u8 *base;

  struct Seen : Range {
    // Both are about column first + i. If i is a constant, the second needs no addition.
    INLINE bool has(int first, int i) const { return (first + i >= begin) & (first + i < end); }
    INLINE void hide_unless_seen(int first, int i, float &score) const {
      if (i < begin - first || i >= end - first) score = -infinity<float>();
    }
  };

  INLINE void fill(const Geometry &, int) const {}
  // For row `row` of the warp whose rows start at `first`.
  INLINE Seen seen_by(const Geometry &geometry, int first, int row) const {
    return {geometry.seen_by(first + row)};
  }
};

// A block has one part, or none. Rows are keys if TRANSPOSED, and they have `heads`. One thread
// sets `geometry`, which is in shared memory, and calls begin(part); then all call work().
// KEEPS_TILES is as in `BlockMask::trim`.
template <bool TRANSPOSED, bool KEEPS_TILES, class Begin, class Work>
INLINE void for_each_part(const AttentionParams &params, int heads, Geometry &geometry, Begin begin,
                          Work work) {
  __shared__ bool is_spare;
  __shared__ Part untrimmed;  // Only if SCORED.
  if (threadIdx.x < WARP) {
    const i64 number = blockIdx.x / heads;
    const BlockNumbers first_number{TRANSPOSED ? params.k_offsets : params.q_offsets,
                                    params.least_length};
    const i64 item = first_number.item_of(number, params.items);
    if (threadIdx.x == 0) {
      const i64 q_start = __ldg(params.q_offsets + item);
      const i64 k_start = PAGED ? item * params.most_pages : __ldg(params.k_offsets + item);
      Geometry band{int(__ldg(params.q_offsets + item + 1) - q_start),
                    int(__ldg(params.k_lengths + item))};
      const int last = ((TRANSPOSED ? band.columns : band.rows) + BLOCK_ROWS - 1) / BLOCK_ROWS - 1;
      const int turn = number - first_number(item);
      const bool has_work = turn <= last && (takes(params, band.rows, band.columns) ||
                                             (params.redo && params.redo[item]));
      is_spare = !has_work;
      if (has_work) {
        band.set_band(params, item);
        geometry = band = TRANSPOSED ? band.transposed() : band;
        // First keys and last queries first: under a causal mask they have the most work.
        const int first_row = (TRANSPOSED ? turn : last - turn) * BLOCK_ROWS;
        const Part part{band.walked_from(first_row), first_row, int(blockIdx.x % heads), q_start,
                        k_start};
        if constexpr (SCORED) {
          block_mask.begin<TRANSPOSED>(params, item, band.rows, band.columns, first_row);
          untrimmed = part;
        } else {
          begin(part);
        }
      }
    }
    if constexpr (SCORED) {
      __syncwarp();
      if (!is_spare) {
        Part part = untrimmed;
        part.block_sees = block_mask.trim<KEEPS_TILES>(part.block_sees);
        if (threadIdx.x == 0) begin(part);
      }
    }
  }
  __syncthreads();
  if (!is_spare) work();
}
