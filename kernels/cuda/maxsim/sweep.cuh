// One warp multiplies a block of 32 query rows by a whole document, 16 rows at a time.
//
// Shared memory holds a *slice* of each row. If that is the whole row, as it is up to 512 bytes,
// the query block is loaded once for all documents. Otherwise its slices stream by with theirs.
//
// Defines: T, SLICE_BYTES, SLICED, ALIGNED (rows can be read 16 bytes at a time).
#include "common/mma.cuh"

constexpr int QUERY_ROWS = 32, TILE_ROWS = 16;
constexpr int SLICE = SLICE_BYTES / sizeof(T), PER_CHUNK = 16 / sizeof(T);
constexpr int QUERY_BYTES = QUERY_ROWS * SLICE_BYTES, TILE_BYTES = TILE_ROWS * SLICE_BYTES;
// Two stages of a tile, and one or two of the query block.
constexpr int SWEEP_BYTES = 2 * TILE_BYTES + (SLICED ? 2 : 1) * QUERY_BYTES;
typedef SharedRows<T, SLICE_BYTES / 2> Slices;

#if __CUDA_ARCH__ >= 800
constexpr bool TENSOR_CORES = is_half<T>;
#else
constexpr bool TENSOR_CORES = false;
#endif
constexpr bool HOLDS_QUERY = TENSOR_CORES && !SLICED && SLICE <= 128;  // In registers.

// A thread's 4 x 4 products, where tensor cores leave them. Four neighbouring lanes share a row.
struct Products {
  Real<T> blocks[2][2][4] = {};

  INLINE Real<T> &at(int m, int n) { return blocks[m / 2][n / 2][m % 2 * 2 + n % 2]; }
  INLINE static int query_row(int m) { return 8 * m + threadIdx.x / 4; }
  INLINE static int tile_row(int n) { return n / 2 * 8 + n % 2 + threadIdx.x % 4 * 2; }
};

// Starts loading `count` rows of `width` features. Zeros make them up to ROWS slices.
template <int ROWS>
INLINE void start_loading(Slices to, const T *from, i64 features, int count, i64 width) {
  constexpr int AT_ONCE = WARP / Slices::CHUNKS;
  const int chunk = threadIdx.x % Slices::CHUNKS, first = threadIdx.x / Slices::CHUNKS;
  from += first * features + chunk * PER_CHUNK;
  if (ALIGNED && count >= ROWS && width >= SLICE) {
    UNROLL for (int row = 0; row < ROWS; row += AT_ONCE, from += AT_ONCE * features) {
      start_copy<16>(to.base + Slices::offset(first + row, chunk), from);
    }
    return;
  }
  width -= chunk * PER_CHUNK;
  _Pragma("unroll 1")
  for (int row = first; row < ROWS; row += AT_ONCE, from += AT_ONCE * features) {
    T *target = reinterpret_cast<T *>(to.base + Slices::offset(row, chunk));
    if (ALIGNED && row < count && width > 0) {
      start_copy<16>(target, from);
    } else {
      Pack<T, PER_CHUNK> elements = {};
      UNROLL for (int i = 0; i < PER_CHUNK; i++) {
        if (!ALIGNED && row < count && i < width) elements.at[i] = from[i];
      }
      store_shared(target, elements);
    }
  }
}

template <class X> struct Sweep {
  u8 *shared;
  i64 features;
  const X *query;
  int query_rows;
  Fragment held[2][HOLDS_QUERY ? Slices::BLOCKS : 1];

  INLINE Slices tile(int stage) const { return {shared + stage * TILE_BYTES}; }
  INLINE Slices block(int stage) const {
    return {shared + 2 * TILE_BYTES + (SLICED ? stage : 0) * QUERY_BYTES};
  }

  INLINE void take_query(const X *rows, int count) {
    query = rows, query_rows = count;
    if constexpr (!SLICED) {
      __syncwarp();
      start_loading<QUERY_ROWS>(block(0), query, features, query_rows, features);
      await_copies();
      __syncwarp();
    }
    if constexpr (HOLDS_QUERY) {
      UNROLL for (int d = 0; d < Slices::BLOCKS; d++) {
        UNROLL for (int m = 0; m < 2; m++) held[m][d] = block(0).left(m, d);
      }
    }
  }

  // Calls visit(m, row, product) for this thread's query row m and its rows of the document.
  template <class Visit> INLINE void run(const X *document, int length, Visit visit) const {
    auto fetch = [&](int stage, int row, i64 feature) {
      if (row >= length) return;
      const i64 width = features - feature;
      start_loading<TILE_ROWS>(tile(stage), document + row * features + feature, features,
                               length - row, width);
      if constexpr (SLICED) {
        start_loading<QUERY_ROWS>(block(stage), query + feature, features, query_rows, width);
      }
    };
    int stage = 0;
    __syncwarp();
    fetch(stage, 0, 0);
    _Pragma("unroll 1")
    for (int row = 0; row < length; row += TILE_ROWS) {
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
      UNROLL for (int n = 0; n < 4; n++) {
        const int own = row + Products::tile_row(n);
        UNROLL for (int m = 0; m < 4; m++) {
          if (own < length) visit(m, own, products.at(m, n));
        }
      }
    }
  }

 private:
  INLINE static Pack<X, PER_CHUNK> read(Slices from, int row, int chunk) {
    return load<PER_CHUNK>(reinterpret_cast<const X *>(from.base + Slices::offset(row, chunk)));
  }

  template <class Sums> INLINE void add(Sums &products, int stage) const {
    if constexpr (TENSOR_CORES && is_half<X>) {
      UNROLL for (int d = 0; d < Slices::BLOCKS; d++) {
        const Fragment b = tile(stage).right_transposed(0, d);
        UNROLL for (int m = 0; m < 2; m++) {
          mma<X>(products.blocks[m], HOLDS_QUERY ? held[m][d] : block(stage).left(m, d), b);
        }
      }
    } else {
      _Pragma("unroll 2")
      for (int chunk = 0; chunk < Slices::CHUNKS; chunk++) {
        Pack<X, PER_CHUNK> b[4];
        UNROLL for (int n = 0; n < 4; n++) b[n] = read(tile(stage), Products::tile_row(n), chunk);
        UNROLL for (int m = 0; m < 4; m++) {
          const auto a = read(block(stage), Products::query_row(m), chunk);
          UNROLL for (int n = 0; n < 4; n++) {
            UNROLL for (int i = 0; i < PER_CHUNK; i++) {
              products.at(m, n) += widen(a.at[i]) * widen(b[n].at[i]);
            }
          }
        }
      }
    }
  }
};
