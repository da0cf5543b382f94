// One warp multiplies a block of 32 query rows by a whole document, a tile of 16 rows at a time.
//
// Shared memory holds a *slice* of SLICE_BYTES of each row. Up to 512 bytes that is the whole row,
// and the query block is loaded once for all documents. Longer rows are SLICED, and the query's
// slices are loaded again with each tile. ALIGNED rows can be read 16 bytes at a time.
//
// Macros: T, ALIGNED, SLICED, SLICE_BYTES.
#include "common/mma.cuh"

constexpr int QUERY_ROWS = 32, TILE_ROWS = 16;
constexpr int SLICE = SLICE_BYTES / sizeof(T), PER_CHUNK = 16 / sizeof(T);
constexpr int QUERY_BYTES = QUERY_ROWS * SLICE_BYTES, TILE_BYTES = TILE_ROWS * SLICE_BYTES;
// Two stages of a tile, and one or two of the query block.
constexpr int SHARED_BYTES = 2 * TILE_BYTES + (SLICED ? 2 : 1) * QUERY_BYTES;
typedef SharedRows<T, SLICE> Slices;

constexpr bool TENSOR_CORES = SM80_OR_LATER && is_half<T>;
constexpr bool HOLDS_QUERY = TENSOR_CORES && !SLICED && SLICE <= 128;  // In registers.

// A row for each of the query's, and a column for each of the document's.
typedef WarpSums<Real<T>, QUERY_ROWS / 16, TILE_ROWS / 16> Products;

// Starts loading `count` rows of `width` features. Zeros pad them to ROWS x SLICE. The
// addressing of `SharedRows::start_loading` would spill registers here.
template <int ROWS>
INLINE void start_loading(Slices to, const T *from, i64 features, int count, i64 width) {
  constexpr int AT_ONCE = WARP / Slices::CHUNKS;
  const int chunk = threadIdx.x % Slices::CHUNKS, first = threadIdx.x / Slices::CHUNKS;
  from += first * features + chunk * PER_CHUNK;
  if (ALIGNED && count >= ROWS && width >= SLICE) {
    UNROLL for (int row = 0; row < ROWS; row += AT_ONCE, from += AT_ONCE * features) {
      start_copy<16>(to.chunk_at(first + row, chunk), from);
    }
    return;
  }
  width -= chunk * PER_CHUNK;
  NO_UNROLL for (int row = first; row < ROWS; row += AT_ONCE, from += AT_ONCE * features) {
    auto exists = [&](int i) { return row < count && i < width; };
    to.start_filling<ALIGNED>(to.chunk_at(row, chunk), from, exists);
  }
}

template <class X> struct QueryBlock {
  u8 *shared;
  i64 features;
  const X *query;
  int query_rows;
  Fragment held[2][HOLDS_QUERY ? Slices::BLOCKS : 1];

  INLINE Slices tile(int stage) const { return {shared + stage * TILE_BYTES}; }
  INLINE Slices queries(int stage) const {
    return {shared + 2 * TILE_BYTES + (SLICED ? stage : 0) * QUERY_BYTES};
  }

  INLINE void take(const X *rows, int count) {
    query = rows, query_rows = count;
    if constexpr (!SLICED) {
      __syncwarp();
      start_loading<QUERY_ROWS>(queries(0), query, features, query_rows, features);
      await_copies();
      __syncwarp();
    }
    if constexpr (HOLDS_QUERY) {
      UNROLL for (int d = 0; d < Slices::BLOCKS; d++) {
        UNROLL for (int m = 0; m < 2; m++) held[m][d] = queries(0).left(m, d);
      }
    }
  }

  // Calls visit(m, row, product) for this thread's query row m and its rows of the document.
  template <class Visit> INLINE void multiply(const X *document, int length, Visit visit) const {
    auto fetch = [&](int stage, int row, i64 feature) {
      if (row >= length) return;
      const i64 width = features - feature;
      start_loading<TILE_ROWS>(tile(stage), document + row * features + feature, features,
                               length - row, width);
      if constexpr (SLICED) {
        start_loading<QUERY_ROWS>(queries(stage), query + feature, features, query_rows, width);
      }
    };
    int stage = 0;
    __syncwarp();
    fetch(stage, 0, 0);
    NO_UNROLL for (int row = 0; row < length; row += TILE_ROWS) {
      Products products;
      i64 next = 0;
      do {
        next = SLICED && next + SLICE < features ? next + SLICE : 0;
        await_copies();
        __syncwarp();  // This stage has arrived, and the other has been read.
        fetch(stage ^ 1, next ? row : row + TILE_ROWS, next);
        add(products, stage);
        stage ^= 1;
      } while (next);
      UNROLL for (int n = 0; n < Products::COLUMNS; n++) {
        const int own = row + Products::column(n);
        UNROLL for (int m = 0; m < Products::ROWS; m++) {
          if (own < length) visit(m, own, products.at(m, n));
        }
      }
    }
  }

 private:
  template <class Sums> INLINE void add(Sums &products, int stage) const {
    if constexpr (TENSOR_CORES && is_half<X>) {
      UNROLL for (int d = 0; d < Slices::BLOCKS; d++) {
        const Fragment b = tile(stage).right_transposed(0, d);
        UNROLL for (int m = 0; m < 2; m++) {
          mma<X>(products.blocks[m][0], HOLDS_QUERY ? held[m][d] : queries(stage).left(m, d), b);
        }
      }
    } else {
      _Pragma("unroll 2")
      for (int chunk = 0; chunk < Slices::CHUNKS; chunk++) {
        Pack<X, PER_CHUNK> b[Products::COLUMNS];
        UNROLL for (int n = 0; n < Products::COLUMNS; n++) {
          b[n] = load<PER_CHUNK>(tile(stage).chunk_at(Products::column(n), chunk));
        }
        UNROLL for (int m = 0; m < Products::ROWS; m++) {
          const auto a = load<PER_CHUNK>(queries(stage).chunk_at(Products::row(m), chunk));
          UNROLL for (int n = 0; n < Products::COLUMNS; n++) {
            UNROLL for (int i = 0; i < PER_CHUNK; i++) {
              products.at(m, n) += widen(a.at[i]) * widen(b[n].at[i]);
            }
          }
        }
      }
    }
  }
};
