// Tensor-core products of halves (sm_80+), and the shared-memory layout that feeds them.
//
// In an accumulator of 16 x 8, lane 4g + t holds columns 2t and 2t + 1 of rows g and g + 8.
#include "common/async_copy.cuh"

struct Fragment {  // 16 x 16 halves.
  u32 reg[4];
};
typedef float Accumulator[4];

// sum += a times b, all 16 x 16; or just the product, if `fresh`.
template <class Half>
INLINE void mma(Accumulator (&sum)[2], const Fragment &a, const Fragment &b, bool fresh = false) {
  UNROLL for (int side = 0; side < 2; side++) {
    Accumulator &s = sum[side];
    if (fresh) s[0] = s[1] = s[2] = s[3] = 0;
#define MMA(TYPE)                                                       \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE ".f32 "    \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(s[0]), "+f"(s[1]), "+f"(s[2]), "+f"(s[3])                  \
      : "r"(a.reg[0]), "r"(a.reg[1]), "r"(a.reg[2]), "r"(a.reg[3]),     \
        "r"(b.reg[2 * side]), "r"(b.reg[2 * side + 1]))
    if constexpr (is_same<Half, f16>) MMA("f16"); else MMA("bf16");
#undef MMA
  }
}

// A warp's DOWN x ACROSS blocks of 16 x 16 sums. Each thread holds ROWS x COLUMNS of the sums, and
// its sum `at(i, j)` is that of `row(i)` and `column(j)`. Four neighbouring lanes share a row.
template <class Sum, int DOWN, int ACROSS> struct WarpSums {
  static constexpr int ROWS = 2 * DOWN, COLUMNS = 4 * ACROSS;
  Sum blocks[DOWN][ACROSS][2][4] = {};  // Two Accumulators each.

  INLINE static int row(int i) { return 8 * i + threadIdx.x % WARP / 4; }
  INLINE static int column(int j) { return j / 2 * 8 + j % 2 + threadIdx.x % 4 * 2; }
  INLINE Sum &at(int i, int j) { return blocks[i / 2][j / 4][j / 2 % 2][i % 2 * 2 + j % 2]; }
};

// Two accumulators side by side are already laid out as the left operand of the next product.
template <class Half> INLINE Fragment as_left_operand(const Accumulator (&sum)[2]) {
  const Accumulator &a = sum[0], &b = sum[1];
  return {{pack_pair<Half>(a[0], a[1]), pack_pair<Half>(a[2], a[3]),
           pack_pair<Half>(b[0], b[1]), pack_pair<Half>(b[2], b[3])}};
}

// Rows of WIDTH elements in shared memory, padded with zeros to a multiple of 32 bytes. A row is
// made of 16-byte *chunks*, swizzled so that one chunk of 8 successive rows covers all the banks.
template <class X, int WIDTH> struct SharedRows {
  static constexpr int PER_CHUNK = 16 / sizeof(X), BLOCKS = (WIDTH * sizeof(X) + 31) / 32;
  static constexpr int CHUNKS = 2 * BLOCKS, ROW_BYTES = 16 * CHUNKS, PADDED = CHUNKS * PER_CHUNK;
  static constexpr int PERIOD = CHUNKS % 8 == 0 ? 8 : CHUNKS % 4 == 0 ? 4 : 2;
  u8 *base;

  INLINE static u32 offset(u32 row, u32 chunk) {
    return row * ROW_BYTES + 16 * (chunk ^ (row / (8 / PERIOD) % PERIOD));
  }

  INLINE X *chunk_at(int row, int chunk) const {
    return reinterpret_cast<X *>(base + offset(row, chunk));
  }

  // Starts filling a chunk with the elements i for which exists(i), and with zeros. With VECTORS,
  // `from` is aligned to 16 bytes, and either all of the chunk exists or none.
  template <bool VECTORS, class Exists>
  INLINE static void start_filling(X *to, const X *from, Exists exists) {
    if (VECTORS && exists(0)) return start_copy<16>(to, from);
    Pack<X, PER_CHUNK> elements = {};
    UNROLL for (int i = 0; i < PER_CHUNK; i++) {
      if (!VECTORS && exists(i)) elements.at[i] = from[i];
    }
    store_shared(to, elements);
  }

  // Starts loading `count` rows from `start` on, with a team of TEAM threads, of which this is
  // number `member`. Zeros pad the rows to a multiple of GRAIN, since a stale NaN would survive a
  // weight of 0.
  template <int ROWS, int GRAIN, int TEAM, bool VECTORS>
  INLINE void start_loading(const X *from, i64 stride, u32 start, int count, u32 member) const {
    constexpr int AT_ONCE = TEAM / CHUNKS;
    const int chunk = member % CHUNKS, first = member / CHUNKS;
    if (TEAM % CHUNKS && first >= AT_ONCE) return;
    from += (start + first) * stride + PER_CHUNK * chunk;
    if (VECTORS && WIDTH == PADDED && count >= ROWS) {
      UNROLL for (int i = 0; i < ROWS; i += AT_ONCE, from += AT_ONCE * stride) {
        if (ROWS % AT_ONCE && first + i >= ROWS) break;
        // The swizzle repeats every 8 rows.
        const u32 to = shared_address(base) + offset(first + i % 8, chunk);
        start_chunk_copy(to + i / 8 * 8 * ROW_BYTES, from);
      }
      return;
    }
    const int padded = min((count + GRAIN - 1) / GRAIN * GRAIN, ROWS);
    NO_UNROLL for (int row = first; row < padded; row += AT_ONCE, from += AT_ONCE * stride) {
      start_filling<VECTORS>(chunk_at(row, chunk), from, [&](int i) {
        return (WIDTH == PADDED || PER_CHUNK * chunk + i < WIDTH) && row < count;
      });
    }
  }

  // The same, for rows that lie anywhere: row_at(row) locates each.
  template <int ROWS, int GRAIN, int TEAM, bool VECTORS, class RowAt>
  INLINE void start_gathering(RowAt row_at, int count, u32 member) const {
    constexpr int AT_ONCE = TEAM / CHUNKS;
    const int chunk = member % CHUNKS, first = member / CHUNKS;
    if (TEAM % CHUNKS && first >= AT_ONCE) return;
    const int padded = min((count + GRAIN - 1) / GRAIN * GRAIN, ROWS);
    NO_UNROLL for (int row = first; row < padded; row += AT_ONCE) {
      X *to = chunk_at(row, chunk);
      const X *from = row_at(row) + PER_CHUNK * chunk;
      const int present = row < count ? WIDTH - PER_CHUNK * chunk : 0;
      start_filling<VECTORS>(to, from, [&](int i) { return i < present; });
    }
  }

  // The same, for rows of any width, with every copy written out so that none waits for another's
  // address. Up to 8 lanes share a row, which they find once and then read a cache line at a time.
  // row_at(row) is called for all ROWS, and those past `count` become zeros.
  template <int ROWS, int TEAM, bool VECTORS, class RowAt>
  INLINE void start_gathering_lines(RowAt row_at, int count, u32 member) const {
    constexpr int LANES = CHUNKS >= 8 ? 8 : CHUNKS >= 4 ? 4 : 2, AT_ONCE = TEAM / LANES;
    const u32 lane = member % LANES, first = member % TEAM / LANES;
    UNROLL for (int i = 0; i < ROWS; i += AT_ONCE) {
      const int row = first + i;
      if (ROWS % AT_ONCE && row >= ROWS) break;
      const X *from = row_at(row) + PER_CHUNK * lane;
      // The swizzle repeats every LANES chunks.
      X *to = chunk_at(row, lane);
      const int present = row < count ? WIDTH - PER_CHUNK * lane : 0;
      _Pragma("unroll (VECTORS ? CHUNKS : 1)")
      for (int at = 0; at < PADDED; at += LANES * PER_CHUNK) {
        if (CHUNKS % LANES && at + PER_CHUNK * lane >= PADDED) break;
        if constexpr (VECTORS) {
          start_copy_or_zero<16>(to + at, from + at, WIDTH == PADDED ? row < count : at < present);
        } else {
          start_filling<false>(to + at, from + at, [&](int e) { return at + e < present; });
        }
      }
    }
  }

  // The 16 x 16 block at (16 * row_block, 16 * column_block), as a left operand.
  INLINE Fragment left(int row_block, int column_block) const {
    return fragment<false>(down_first(), row_block, column_block);
  }
  // Its transpose as a left operand.
  INLINE Fragment left_transposed(int row_block, int column_block) const {
    return fragment<true>(across_first(), row_block, column_block);
  }
  // The same block as a right operand.
  INLINE Fragment right(int row_block, int column_block) const {
    return fragment<true>(down_first(), row_block, column_block);
  }
  // Its transpose as a right operand.
  INLINE Fragment right_transposed(int row_block, int column_block) const {
    return fragment<false>(across_first(), row_block, column_block);
  }

  // The same right operands, with this lane's addresses worked out once. Where each use lies in a
  // branch of its own, the compiler would otherwise work them out in each.
  struct Addressed {
    static constexpr int BLOCKS = SharedRows::BLOCKS;
    u32 down, across;

    // `row` must be a multiple of 16, where the swizzle starts again.
    INLINE Addressed from_row(u32 row) const {
      return {down + row * ROW_BYTES, across + row * ROW_BYTES};
    }
    INLINE Fragment right(int row_block, int column_block) const {
      return fragment_at<true>(down, row_block, column_block);
    }
    INLINE Fragment right_transposed(int row_block, int column_block) const {
      return fragment_at<false>(across, row_block, column_block);
    }
  };
  INLINE Addressed addressed() const {
    Addressed rows{shared_address(base) + down_first(), shared_address(base) + across_first()};
    asm("" : "+r"(rows.down));
    asm("" : "+r"(rows.across));
    return rows;
  }

 private:
  // The chunk whose address this lane gives to ldmatrix, for either order of a block's quarters.
  INLINE static u32 down_first() { return offset(threadIdx.x % 16, threadIdx.x / 16 % 2); }
  INLINE static u32 across_first() {
    return offset(threadIdx.x % 8, threadIdx.x / 8 % 2) + (threadIdx.x & 16) * (ROW_BYTES / 2);
  }

  template <bool TRANSPOSE>
  INLINE Fragment fragment(u32 lane_offset, int row_block, int column_block) const {
    return fragment_at<TRANSPOSE>(shared_address(base) + lane_offset, row_block, column_block);
  }
  // Only the low bits of a chunk's number are swizzled, so the rest fold into a constant. `base` is
  // aligned to the swizzle's period, so one sum serves all chunks.
  template <bool TRANSPOSE>
  INLINE static Fragment fragment_at(u32 first, int row_block, int column_block) {
    const int chunk = 2 * column_block, low = chunk % PERIOD;
    const u32 address = (first ^ 16 * low) + 16 * (chunk - low) + 16 * row_block * ROW_BYTES;
    Fragment f;
#define LDMATRIX(HOW)                                                                    \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" HOW ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(f.reg[0]), "=r"(f.reg[1]), "=r"(f.reg[2]), "=r"(f.reg[3])          \
               : "r"(address) : "memory")
    if constexpr (TRANSPOSE) LDMATRIX(".trans"); else LDMATRIX("");
#undef LDMATRIX
    return f;
  }
};
