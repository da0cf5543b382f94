// Softmax of an item that does not lie in one tile, but is not much longer. Splitting it by rows
// would cost a second read. So its blocks split it by features instead, into *strips*: all of its
// rows, by as many features as then fit in the tile's memory.
//
// A thread takes up to STRIP_ROWS *chunks* of 16 bytes from one column of the strip. It keeps them
// in shared memory, where no other thread touches them.
//
// Macros: T, THREADS, LOG, SLICE, STRIP_ROWS.
#include "segment/normalise.cuh"

constexpr int CHUNK = 16 / sizeof(T);
typedef Packed<CHUNK> Chunk;
typedef Pack<R, CHUNK> Sums;

// Ignores a NaN, as fmax does. One instruction compares two halves (sm_80+).
INLINE Chunk larger(Chunk a, Chunk b) {
  if constexpr (SM80_OR_LATER && is_half<T>) {
    auto pairs = bit_cast<Pack<u32, 4>>(a), others = bit_cast<Pack<u32, 4>>(b);
    UNROLL for (int i = 0; i < 4; i++) {
      if (is_same<T, f16>) asm("max.f16x2 %0, %0, %1;" : "+r"(pairs.at[i]) : "r"(others.at[i]));
      else asm("max.bf16x2 %0, %0, %1;" : "+r"(pairs.at[i]) : "r"(others.at[i]));
    }
    return bit_cast<Chunk>(pairs);
  } else {
    return Chunk::of([&](int v) { return fmax(a[v], b[v]); });
  }
}

// exp(x - row_max). Halves take one multiply-add for the exponent. The rounding of its addend then
// scales all terms alike, which a quotient cancels and a logarithm would not.
struct Exponential {
  static constexpr bool FUSED = is_half<T> && !LOG;
  R scale, addend;

  INLINE void start(R row_max) {
    // Past 2^24 that rounding is too large. But there the next half below gives 0 in any base.
    scale = FUSED && fabs(row_max) < 0x1p24f ? LOG2_E : 1;
    addend = -row_max * scale;
  }
  INLINE R operator()(R x) const {
    return FUSED ? power_of_two(fma(x, scale, addend)) : exponential(x + addend);
  }
};

struct Strip {
  static constexpr int WARPS = THREADS / WARP, CHUNKS = THREADS * STRIP_ROWS;
  static constexpr int MOST_LANES = SLICE / CHUNK;
  static constexpr int LONGEST = CHUNKS / 2;  // A narrower strip would waste part of each sector.
  int rows, lane_bits;  // The number of threads across the strip is a power of two.

  INLINE Strip(int rows) : rows(rows) {
    lane_bits = min(31 - __clz(MOST_LANES), __clz(rows - 1) - __clz(CHUNKS - 1));
  }
  INLINE int columns() const { return CHUNK << lane_bits; }
  INLINE int per_slice() const { return MOST_LANES >> lane_bits; }

  // Combines the values of each column of threads in a fixed order. All of them get the result.
  template <class Value, class Op> INLINE Value all_reduce(Value value, Op op) const {
    __shared__ Value of_warp[WARPS][MOST_LANES];
    const int lanes = 1 << lane_bits, lane = threadIdx.x & (lanes - 1);
    NO_UNROLL for (int distance = lanes; distance < WARP; distance *= 2) {
      value = op(value, shuffle_xor(value, distance));
    }
    if (threadIdx.x % WARP < lanes) of_warp[threadIdx.x / WARP][lane] = value;
    __syncthreads();
    value = of_warp[0][lane];
    UNROLL for (int warp = 1; warp < WARPS; warp++) value = op(value, of_warp[warp][lane]);
    return value;
  }

  // The strip starts at element `first` of both arrays. The whole block must call this.
  INLINE void softmax(T *out, const T *values, i64 first, i64 features) const {
    const int row = threadIdx.x >> lane_bits, column = (threadIdx.x - (row << lane_bits)) * CHUNK;
    const int chunks = rows << lane_bits;
    const i64 step = (THREADS >> lane_bits) * features;
    first += row * features + column, values += first, out += first;
    auto for_each_chunk = [&](auto work) {
      Chunk *cell = dynamic_shared<Chunk>() + threadIdx.x;
      int left = chunks - threadIdx.x;
      NO_UNROLL for (; left > THREADS; left -= 2 * THREADS, cell += 2 * THREADS) {
        work(cell[0]), work(cell[THREADS]);
      }
      if (left > 0) work(cell[0]);
    };

    __syncthreads();  // The tile's earlier rows are no longer needed.
    for_each_chunk([&](Chunk &cell) { start_copy<sizeof cell>(&cell, values), values += step; });
    await_copies();

    Chunk row_max = Chunk::all(-infinity<R>());
    for_each_chunk([&](Chunk x) { row_max = larger(row_max, x); });
    row_max = all_reduce(row_max, [](Chunk a, Chunk b) { return larger(a, b); });
    Exponential term[CHUNK];
    UNROLL for (int v = 0; v < CHUNK; v++) term[v].start(row_max[v]);

    // An infinite maximum makes some difference NaN, and with it the sum.
    constexpr bool KEEP_TERMS = !is_half<T> && !LOG;  // Halves would round them.
    Sums sums = {};
    for_each_chunk([&](Chunk &cell) {
      const Chunk x = cell;
      Sums terms;
      UNROLL for (int v = 0; v < CHUNK; v++) sums.at[v] += terms.at[v] = term[v](x[v]);
      if constexpr (KEEP_TERMS) cell = bit_cast<Chunk>(terms);
    });
    sums = all_reduce(sums, [](Sums a, Sums b) {
      UNROLL for (int v = 0; v < CHUNK; v++) a.at[v] += b.at[v];
      return a;
    });

    R normaliser[CHUNK];
    UNROLL for (int v = 0; v < CHUNK; v++) normaliser[v] = normaliser_of(sums.at[v]);
    for_each_chunk([&](Chunk x) {
      Chunk::of([&](int v) {
        if (LOG) return x[v] - row_max[v] - normaliser[v];
        return (KEEP_TERMS ? x[v] : term[v](x[v])) * normaliser[v];
      }).write(out);
      out += step;
    });
  }
};
