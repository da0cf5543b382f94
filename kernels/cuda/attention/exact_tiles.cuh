// The tiles of tiles.cuh in plain float32 or float64 arithmetic.
//
// A warp is 4 groups of 8 lanes. A group shares THREAD_ROWS rows: its lanes divide the columns
// between them in a ScoreTile, and the features in an OutputTile.
//
// Macros: T, ALIGNED, WARP_ROWS.
#include "attention/geometry.cuh"

constexpr int ROW_LANES = 8, GROUPS = WARP / ROW_LANES, THREAD_ROWS = WARP_ROWS / GROUPS;
constexpr int VECTOR = 16 / sizeof(R);
typedef Pack<R, VECTOR> Vector;

INLINE int thread_row(int m) { return m * GROUPS + int(threadIdx.x % WARP / ROW_LANES); }

// Rows of SIZE numbers in shared memory, padded with zeros to a multiple of ROUND vectors. Only
// an ODD pitch spreads a column of 8 rows over all the banks, as `ScoreTile` needs.
template <int SIZE, int ROUND, bool ODD> struct VectorRows {
  static constexpr int FILLED = (SIZE + VECTOR - 1) / VECTOR;
  static constexpr int WIDTH = (FILLED + ROUND - 1) / ROUND * ROUND, PITCH = WIDTH | ODD;
  static constexpr int ROW_BYTES = 16 * PITCH;
  u8 *base;

  INLINE Vector *place(int row, int i) const {
    return reinterpret_cast<Vector *>(base) + row * PITCH + i;
  }
  INLINE Vector at(int row, int i) const { return load<VECTOR>(place(row, i)->at); }

  // Starts loading `count` rows with a team of TEAM threads, of which this is number `member`.
  // Zeros make them up to `rows`.
  template <int TEAM, class Source>
  INLINE void start_loading(Source from, int first, int count, int rows, u32 member) const {
    if constexpr (ALIGNED && is_same<T, R> && SM80_OR_LATER && Source::IS_EVEN &&
                  TEAM % WIDTH == 0) {
      start_copying<TEAM>(from, first, count, rows, member);
    } else {
      fetch<TEAM>(from, first, count, rows, member);
    }
  }

  // A thread keeps to one column, so each copy takes few instructions to run and to compile.
  template <int TEAM>
  INLINE void start_copying(Rows from, int first, int count, int rows, u32 member) const {
    constexpr int AT_ONCE = TEAM / WIDTH;
    const int row = member / WIDTH, column = member % WIDTH;
    const int existing = column < FILLED ? count - row : 0;
    const T *source = from.at(first + row) + column * VECTOR;
    const u32 to = shared_address(place(row, column));
    _Pragma("unroll 2")
    for (int i = 0; i < rows; i += AT_ONCE, source += AT_ONCE * from.stride) {
      if (rows % AT_ONCE && row + i >= rows) break;
      start_chunk_copy_or_zero(to + i * ROW_BYTES, source, i < existing);
    }
  }

  // The compiler unrolls this, so that the loads of several turns overlap.
  template <int TEAM, class Source>
  INLINE void fetch(Source from, int first, int count, int rows, u32 member) const {
    for (u32 i = member; i < rows * WIDTH; i += TEAM) {
      const int row = i / WIDTH, feature = i % WIDTH * VECTOR;
      const T *source = from.at(first + row) + feature;
      Vector *to = place(row, i % WIDTH);
      if (ALIGNED && is_same<T, R> && row < count && feature < SIZE) {
        start_copy<16>(to, source);
      } else {
        Vector numbers = {};
        UNROLL for (int e = 0; e < VECTOR; e++) {
          if (!(ALIGNED && is_same<T, R>) && row < count && feature + e < SIZE) {
            numbers.at[e] = widen(source[e]);
          }
        }
        store_shared(to->at, numbers);
      }
    }
  }
};

template <int SIZE> struct Held : VectorRows<SIZE, 1, true> {
  INLINE void start_loading(Rows from, int first, int count) const {
    Held::VectorRows::template start_loading<WARP>(from, first, count, WARP_ROWS,
                                                   threadIdx.x % WARP);
  }
  INLINE void hold() {}
  INLINE R number(int row, u32 feature) const {
    const int i = feature / VECTOR;
    return i < Held::FILLED ? this->at(row, i).at[feature % VECTOR] : 0;
  }
};

template <int SIZE, int ROWS> struct Walked : VectorRows<SIZE, ROW_LANES, true> {
  template <class Source> INLINE void start_loading(Source from, int first, int count) const {
    Walked::VectorRows::template start_loading<THREADS>(from, first, count, ROWS, threadIdx.x);
  }
  INLINE Walked operands() const { return *this; }
};

template <int COLUMNS> struct ScoreTile {
  // With fewer columns than lanes, the spare lanes repeat the others.
  static constexpr int LANES = COLUMNS < ROW_LANES ? COLUMNS : ROW_LANES;
  static constexpr int THREAD_COLUMNS = COLUMNS / LANES;
  static constexpr int PITCH = COLUMNS + ROW_LANES;  // In scratch memory, where lanes share them.
  static constexpr int SCRATCH_BYTES = WARP_ROWS * PITCH * sizeof(R);
  R numbers[THREAD_ROWS][THREAD_COLUMNS] = {};

  INLINE R &at(int m, int n) { return numbers[m][n]; }
  INLINE static int thread_column(int n) { return n * LANES + threadIdx.x % LANES; }

  INLINE static R *place(u8 *scratch, int m, int column) {
    return reinterpret_cast<R *>(scratch) + thread_row(m) * PITCH + column;
  }
  INLINE void share(u8 *scratch) const {
    UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
      UNROLL for (int n = 0; n < THREAD_COLUMNS; n++) {
        *place(scratch, m, thread_column(n)) = numbers[m][n];
      }
    }
  }

  // Adds the dot products of `rows` with the rows of `tile` from `first` on. The repair's
  // `dot_product` must round alike.
  template <class Own, class Tile> INLINE void add(const Own &rows, const Tile &tile, int first) {
    _Pragma("unroll 2")
    for (int d = 0; d < Tile::FILLED; d++) {
      Vector b[THREAD_COLUMNS];
      UNROLL for (int n = 0; n < THREAD_COLUMNS; n++) b[n] = tile.at(first + thread_column(n), d);
      UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
        const Vector a = rows.at(thread_row(m), d);
        UNROLL for (int n = 0; n < THREAD_COLUMNS; n++) {
          UNROLL for (int e = 0; e < VECTOR; e++) at(m, n) = fma(a.at[e], b[n].at[e], at(m, n));
        }
      }
    }
  }
};

template <int SIZE> struct OutputTile {
  static constexpr int THREAD_VECTORS = (SIZE + ROW_LANES * VECTOR - 1) / (ROW_LANES * VECTOR);
  static constexpr int THREAD_COLUMNS = THREAD_VECTORS * VECTOR;
  Vector vectors[THREAD_ROWS][THREAD_VECTORS] = {};

  INLINE R &at(int m, int n) { return vectors[m][n / VECTOR].at[n % VECTOR]; }
  INLINE static int thread_vector(int d) { return d * ROW_LANES + threadIdx.x % ROW_LANES; }

  // Adds the rows of `tile` from `first` on, times `weights`, which are 0 past `count` columns.
  // A lane needs all of a row's weights, so they pass through `scratch`.
  template <int COLUMNS, class Tile>
  INLINE void add(const ScoreTile<COLUMNS> &weights, const Tile &tile, int first, int count,
                  u8 *scratch) {
    __syncwarp();
    weights.share(scratch);
    __syncwarp();
    for (int column = 0; column < count; column += VECTOR) {
      Vector w[THREAD_ROWS];
      UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
        w[m] = load<VECTOR>(weights.place(scratch, m, column));
      }
      UNROLL for (int n = 0; n < VECTOR; n++) {
        UNROLL for (int d = 0; d < THREAD_VECTORS; d++) {
          const Vector b = tile.at(first + column + n, thread_vector(d));
          UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
            UNROLL for (int e = 0; e < VECTOR; e++) vectors[m][d].at[e] += w[m].at[n] * b.at[e];
          }
        }
      }
    }
  }

  // Writes finish(sum, feature) for each feature of this thread's row m.
  template <class X, class Finish> INLINE void write_row(int m, X *to, Finish finish) const {
    UNROLL for (int d = 0; d < THREAD_VECTORS; d++) {
      const int feature = thread_vector(d) * VECTOR;
      Pack<X, VECTOR> result;
      UNROLL for (int e = 0; e < VECTOR; e++) {
        result.at[e] = narrow<X>(finish(vectors[m][d].at[e], feature + e));
        if (SIZE % VECTOR && feature + e < SIZE) to[feature + e] = result.at[e];
      }
      if (SIZE % VECTOR == 0 && feature < SIZE) store(to + feature, result);
    }
  }

  // Writes finish(sum, m, feature) to the warp's first `count` rows, which row_at(row) locates.
  // `finish` is also called for padding, past SIZE.
  template <class RowAt, class Finish>
  INLINE void write(int count, u8 *, RowAt row_at, Finish finish) const {
    UNROLL for (int m = 0; m < THREAD_ROWS; m++) {
      if (thread_row(m) >= count) continue;
      write_row(m, row_at(thread_row(m)), [&](R sum, int i) { return finish(sum, m, i); });
    }
  }
};
