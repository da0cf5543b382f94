// The two products of attention on tensor cores, for one warp's rows.
// exact_tiles.cuh offers the same names in plain arithmetic.
//
// Products go in blocks of 16 rows, 16 columns and 16 features.
//
// Defines: those of geometry.cuh, ALIGNED (rows can be read 16 bytes at a time),
// HOLD (keep the warp's rows in registers).
#include "attention/geometry.cuh"
#include "common/mma.cuh"

constexpr int SHARERS = 4;  // The lanes that share a row.
constexpr int ROW_BLOCKS = WARP_ROWS / 16, THREAD_ROWS = 2 * ROW_BLOCKS;

// This thread's row m, within the warp: two in each block, in accumulator entries 0, 1 and 2, 3.
INLINE int thread_row(int m) { return 16 * (m / 2) + 8 * (m % 2) + threadIdx.x % WARP / SHARERS; }

// Starts loading `count` of the rows from `first` on, as `SharedRows::start_loading` does.
template <int ROWS, int GRAIN, int TEAM, int SIZE>
INLINE void start_loading_rows(SharedRows<T, SIZE> to, Rows from, int first, int count,
                               u32 member) {
  if constexpr (Rows::IS_EVEN) {
    to.template start_loading<ROWS, GRAIN, TEAM, ALIGNED>(from.at(0), from.stride, first, count,
                                                          member);
  } else {
    to.template start_gathering<ROWS, GRAIN, TEAM, ALIGNED>(
        [&](int row) { return from.at(first + row); }, count, member);
  }
}

// The warp's own rows.
template <int SIZE> struct Held : SharedRows<T, SIZE> {
  Fragment fragments[ROW_BLOCKS][Held::BLOCKS];

  INLINE void start_loading(Rows from, int first, int count) const {
    start_loading_rows<WARP_ROWS, WARP_ROWS, WARP>(*this, from, first, count, threadIdx.x % WARP);
  }
  // Once they have arrived.
  INLINE void hold() {
    if constexpr (HOLD) {
      UNROLL for (int m = 0; m < ROW_BLOCKS; m++) {
        UNROLL for (int d = 0; d < Held::BLOCKS; d++) fragments[m][d] = this->left(m, d);
      }
    }
  }
  INLINE Fragment block(int m, int d) const { return HOLD ? fragments[m][d] : this->left(m, d); }
  INLINE float number(int row, u32 feature) const {
    const u8 *chunk = this->base + Held::offset(row, feature / 8);
    return widen(reinterpret_cast<const T *>(chunk)[feature % 8]);
  }
};

// ROWS rows that the block shares: one for each column.
template <int SIZE, int ROWS> struct Walked : SharedRows<T, SIZE> {
  INLINE void start_loading(Rows from, int first, int count) const {
    start_loading_rows<ROWS, 16, THREADS>(*this, from, first, count, threadIdx.x);
  }
  // The swizzle repeats within 16 rows, of which `row` is a multiple.
  INLINE Walked from_row(int row) const { return {this->base + row * Walked::ROW_BYTES}; }
};

// A number for each of the warp's rows and each of COLUMNS columns.
template <int COLUMNS> struct Pairs {
  static constexpr int BLOCKS = COLUMNS / 16, LANES = SHARERS, THREAD_COLUMNS = COLUMNS / LANES;
  static constexpr int SCRATCH_BYTES = 0;
  Accumulator blocks[BLOCKS][ROW_BLOCKS][2] = {};

  INLINE float &at(int m, int n) { return blocks[n / 4][m / 2][n / 2 % 2][m % 2 * 2 + n % 2]; }
  INLINE static int thread_column(int n) { return n / 2 * 8 + n % 2 + 2 * (threadIdx.x % LANES); }

  // Adds the dot products of `rows` with the rows of `tile` from `first` on.
  template <class Own, class Tile> INLINE void add(const Own &rows, const Tile &tile, int first) {
    const Tile part = tile.from_row(first);
    UNROLL for (int d = 0; d < Tile::BLOCKS; d++) {
      Fragment a[ROW_BLOCKS];
      UNROLL for (int m = 0; m < ROW_BLOCKS; m++) a[m] = rows.block(m, d);
      UNROLL for (int n = 0; n < BLOCKS; n++) {
        const Fragment b = part.right_transposed(n, d);
        UNROLL for (int m = 0; m < ROW_BLOCKS; m++) mma<T>(blocks[n][m], a[m], b);
      }
    }
  }
};

// SIZE features for each of the warp's rows.
template <int SIZE> struct Sums {
  typedef SharedRows<T, SIZE> Layout;
  Accumulator blocks[ROW_BLOCKS][Layout::BLOCKS][2] = {};

  // Adds block n of the rows of `tile`, times `weights`.
  template <class Tile>
  INLINE void add_block(const Fragment (&weights)[ROW_BLOCKS], const Tile &tile, int n) {
    UNROLL for (int d = 0; d < Layout::BLOCKS; d++) {
      const Fragment b = tile.right(n, d);
      UNROLL for (int m = 0; m < ROW_BLOCKS; m++) mma<T>(blocks[m][d], weights[m], b);
    }
  }

  // Adds the rows of `tile` from `first` on, times `weights`, which are rounded to halves.
  template <int COLUMNS, class Tile>
  INLINE void add(Pairs<COLUMNS> &weights, const Tile &tile, int first, int, u8 *) {
    UNROLL for (int n = 0; n < weights.BLOCKS; n++) {
      Fragment a[ROW_BLOCKS];
      UNROLL for (int m = 0; m < ROW_BLOCKS; m++) a[m] = as_left_operand<T>(weights.blocks[n][m]);
      add_block(a, tile.from_row(first), n);
    }
  }

  // Whether any sum of the warp's first `count` rows is not finite. A bad number of a tile shows in
  // every row, and a bad weight in every feature, so one row and one feature tell.
  INLINE bool needs_repair(int count) const {
    float probe = 0;
    UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
      float own = probe;
      UNROLL for (int i = 0; i < (m == 0 ? 4 * Layout::BLOCKS : 1); i++) {
        own = fmaf(blocks[m / 2][i / 4][i / 2 % 2][m % 2 * 2 + i % 2], 0, own);
      }
      if (thread_row(m) < count) probe = own;
    }
    return __any_sync(ALL_LANES, probe != probe);
  }

  // Writes finish(sum, feature) for each feature of this thread's row m, unrounded.
  template <class Finish> INLINE void write_row(int m, float *to, Finish finish) const {
    UNROLL for (int i = 0; i < 2 * Layout::CHUNKS; i++) {
      const int chunk = i / 2, feature = 8 * chunk + 2 * (threadIdx.x % SHARERS) + i % 2;
      const float sum = blocks[m / 2][chunk / 2][chunk % 2][m % 2 * 2 + i % 2];
      if (feature < SIZE) to[feature] = finish(sum, feature);
    }
  }

  // Results pass through `staging`, the warp's own shared memory, to leave in 16-byte stores.
  // finish(sums, feature) packs two neighbours in this thread's row m.
  template <class Finish> INLINE void stage_row(int m, u8 *staging, Finish finish) const {
    const int lane = threadIdx.x % WARP;
    UNROLL for (int chunk = 0; chunk < Layout::CHUNKS; chunk++) {
      const float *sums = blocks[m / 2][chunk / 2][chunk % 2] + m % 2 * 2;
      u8 *to = staging + Layout::offset(thread_row(m), chunk) + 4 * (lane % SHARERS);
      *reinterpret_cast<u32 *>(to) = finish(sums, 8 * chunk + 2 * (lane % SHARERS));
    }
  }

  template <class RowAt>
  INLINE static void write_staged(int count, const u8 *staging, RowAt row_at) {
    const int chunks = min(count, WARP_ROWS) * Layout::CHUNKS;
    _Pragma("unroll 4")
    for (u32 i = threadIdx.x % WARP; i < chunks; i += WARP) {
      const int row = i / Layout::CHUNKS, chunk = i % Layout::CHUNKS;
      const u8 *from = staging + Layout::offset(row, chunk);
      const auto elements = load<8>(reinterpret_cast<const T *>(from));
      T *to = row_at(row) + 8 * chunk;
      if constexpr (SIZE % 8 == 0) {
        if (8 * chunk < SIZE) store(to, elements);
      } else {
        UNROLL for (int e = 0; e < 8; e++) {
          if (8 * chunk + e < SIZE) to[e] = elements.at[e];
        }
      }
    }
  }

  // Writes finish(sum, m, feature) to the warp's first `count` rows, which row_at(row) locates.
  // `finish` is also called for padding, past SIZE and past `count`.
  template <class RowAt, class Finish>
  INLINE void write(int count, u8 *staging, RowAt row_at, Finish finish) const {
    __syncwarp();
    UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
      stage_row(m, staging, [&](const float *sums, int i) {
        return pack_pair<T>(finish(sums[0], m, i), finish(sums[1], m, i + 1));
      });
    }
    __syncwarp();
    write_staged(count, staging, row_at);
  }
};
