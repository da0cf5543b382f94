// The tiles of tiles.cuh on tensor cores. Products go in blocks of 16 rows, 16 columns and 16
// features. If HOLD, the warp's own rows stay in registers.
//
// Macros: T, ALIGNED, SCORED, PAGED, DECODE, WARP_ROWS, HOLD.
#include "attention/geometry.cuh"
#include "common/mma.cuh"

constexpr int ROW_LANES = 4, ROW_BLOCKS = WARP_ROWS / 16, THREAD_ROWS = 2 * ROW_BLOCKS;

INLINE int thread_row(int m) { return WarpSums<float, ROW_BLOCKS, 1>::row(m); }

// Starts loading `count` of the rows from `first` on, as `SharedRows::start_loading` does.
template <int ROWS, int GRAIN, int TEAM, int SIZE, class Source>
INLINE void start_loading_rows(SharedRows<T, SIZE> to, Source from, int first, int count,
                               u32 member) {
  if constexpr (DECODE || (PAGED && !Source::IS_EVEN) || to.CHUNKS > WARP) {
    to.template start_gathering_lines<ROWS, TEAM, ALIGNED>(
        [&](int row) { return from.at(first + row); }, count, member);
  } else if constexpr (Source::IS_EVEN) {
    to.template start_loading<ROWS, GRAIN, TEAM, ALIGNED>(from.at(0), from.stride, first, count,
                                                          member);
  } else {
    to.template start_gathering<ROWS, GRAIN, TEAM, ALIGNED>(
        [&](int row) { return from.at(first + row); }, count, member);
  }
}

template <int SIZE> struct Held : SharedRows<T, SIZE> {
  Fragment fragments[ROW_BLOCKS][Held::BLOCKS];

  template <class Source> INLINE void start_loading(Source from, int first, int count) const {
    start_loading_rows<WARP_ROWS, WARP_ROWS, WARP>(*this, from, first, count, threadIdx.x % WARP);
  }
  // Call this once the rows have arrived.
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

template <int SIZE, int ROWS> struct Walked : SharedRows<T, SIZE> {
  template <class Source> INLINE void start_loading(Source from, int first, int count) const {
    start_loading_rows<ROWS, 16, THREADS>(*this, from, first, count, threadIdx.x);
  }
  // `row` must be a multiple of 16, where the swizzle starts again.
  INLINE Walked from_row(int row) const { return {this->base + row * Walked::ROW_BYTES}; }
  // Options put so many branches between the products that these must be told to share addresses.
  INLINE auto operands() const {
    if constexpr (SCORED) return this->addressed();
    else return *this;
  }
};

// The warp's rows by WIDTH columns, in the accumulators of `mma`.
template <int WIDTH> struct RegisterTile : WarpSums<float, ROW_BLOCKS, (WIDTH + 15) / 16> {
  static constexpr int THREAD_COLUMNS = RegisterTile::COLUMNS, BLOCKS = THREAD_COLUMNS / 4;

  INLINE static int thread_column(int n) { return RegisterTile::column(n); }
};

// 16 columns of weights, rounded to halves, as the left operand of a product.
typedef Fragment HalfWeights[ROW_BLOCKS];

template <int COLUMNS> struct ScoreTile : RegisterTile<COLUMNS> {
  static constexpr int LANES = ROW_LANES, SCRATCH_BYTES = 0;

  // Adds the dot products of `rows` with the rows of `tile` from `first` on.
  template <class Own, class Tile> INLINE void add(const Own &rows, const Tile &tile, int first) {
    add_from_block(rows, tile.from_row(first), 0);
  }
  // The same, from row 16 * `block` on. This is quicker if that is a constant.
  template <class Own, class Tile>
  INLINE void add_from_block(const Own &rows, const Tile &tile, int block) {
    UNROLL for (int d = 0; d < Tile::BLOCKS; d++) {
      Fragment a[ROW_BLOCKS];
      UNROLL for (int m = 0; m < ROW_BLOCKS; m++) a[m] = rows.block(m, d);
      UNROLL for (int n = 0; n < ScoreTile::BLOCKS; n++) {
        const Fragment b = tile.right_transposed(block + n, d);
        UNROLL for (int m = 0; m < ROW_BLOCKS; m++) mma<T>(this->blocks[m][n], a[m], b);
      }
    }
  }

  INLINE void round_block(int n, HalfWeights &to) const {
    UNROLL for (int m = 0; m < ROW_BLOCKS; m++) to[m] = as_left_operand<T>(this->blocks[m][n]);
  }
};

template <int SIZE> struct OutputTile : RegisterTile<SIZE> {
  typedef SharedRows<T, SIZE> Layout;

  // Adds block n of the rows of `tile`, times `weights`. They have only so many `features`.
  template <class Tile>
  INLINE void add_block(const HalfWeights &weights, const Tile &tile, int n, int features = SIZE) {
    UNROLL for (int d = 0; d < Layout::BLOCKS; d++) {
      if (16 * d >= features) break;
      const Fragment b = tile.right(n, d);
      UNROLL for (int m = 0; m < ROW_BLOCKS; m++) mma<T>(this->blocks[m][d], weights[m], b);
    }
  }

  // Adds the rows of `tile` from `first` on, times `weights`, which are rounded to halves.
  template <int COLUMNS, class Tile>
  INLINE void add(ScoreTile<COLUMNS> &weights, const Tile &tile, int first, int, u8 *) {
    UNROLL for (int n = 0; n < weights.BLOCKS; n++) {
      HalfWeights halves;
      weights.round_block(n, halves);
      add_block(halves, tile.from_row(first), n);
    }
  }

  // Writes finish(sum, feature) for the first `count` features of this thread's row m. If PAIRS,
  // that is an even number, and `to` is aligned for two at a time.
  template <bool PAIRS, class X, class Finish>
  INLINE void write_features(int m, X *to, int count, Finish finish) {
    constexpr int N = PAIRS ? 2 : 1;
    UNROLL for (int n = 0; n < OutputTile::THREAD_COLUMNS; n += N) {
      const int feature = this->thread_column(n);
      Pack<X, N> numbers;
      UNROLL for (int e = 0; e < N; e++) {
        numbers.at[e] = narrow<X>(finish(this->at(m, n + e), feature + e));
      }
      if (feature < count) store(to + feature, numbers);
    }
  }

  // Halves pass through `staging`, the warp's own shared memory, to leave in 16-byte stores.
  // finish(low, high, feature) packs two neighbours in this thread's row m.
  template <class Finish> INLINE void stage_row(int m, u8 *staging, Finish finish) {
    const int lane = threadIdx.x % WARP;
    UNROLL for (int chunk = 0; chunk < Layout::CHUNKS; chunk++) {
      const int n = 2 * chunk;
      u8 *to = staging + Layout::offset(thread_row(m), chunk) + 4 * (lane % ROW_LANES);
      *reinterpret_cast<u32 *>(to) =
          finish(this->at(m, n), this->at(m, n + 1), this->thread_column(n));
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
  INLINE void write(int count, u8 *staging, RowAt row_at, Finish finish) {
    __syncwarp();
    UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
      stage_row(m, staging, [&](float low, float high, int i) {
        return pack_pair<T>(finish(low, m, i), finish(high, m, i + 1));
      });
    }
    __syncwarp();
    write_staged(count, staging, row_at);
  }
};
