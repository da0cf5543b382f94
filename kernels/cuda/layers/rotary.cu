// Rotary position embedding. A *line* is one head of one row, and has PAIRS pairs of features:
// INTERLEAVED, or else one from each half. A *unit* is the UNIT pairs that a thread rotates
// together. An access moves VECTOR elements.
//
// A block takes LINES lines, and WIDTH units of each. While those are loading, it computes the sine
// and cosine of each angle once, for all heads to share.
//
// Macros: T, THREADS, INTERLEAVED, LINES, PAIRS, Position, UNIT, VECTOR, WIDTH.
#include "common/packed.cuh"

constexpr int BLOCK_PAIRS = WIDTH * UNIT, SLICES = (PAIRS + BLOCK_PAIRS - 1) / BLOCK_PAIRS;
constexpr int HELD = (LINES * WIDTH + THREADS - 1) / THREADS;
static_assert(BLOCK_PAIRS <= THREADS, "a thread works out the angles of one pair");

struct alignas(2 * sizeof(R)) Rotation {
  R cosine, sine;

  // Most GPUs are slow at float64, so it only serves to subtract the whole turns.
  INLINE static Rotation by(double turns) {
    Rotation rotation;
    sincospi(2 * R(turns - rint(turns)), &rotation.sine, &rotation.cosine);
    return rotation;
  }
  INLINE R first(R a, R b) const { return a * cosine - b * sine; }
  INLINE R second(R a, R b) const { return b * cosine + a * sine; }
};

// UNIT pairs of a line, from `pair` on. Member p of the unit is rotated by `rotation(p)`.
struct Unit {
#if INTERLEAVED
  Packed<2 * UNIT> both;

  INLINE static Unit read(const T *line, i64 pair) {
    return {Packed<2 * UNIT>::read<VECTOR>(line + 2 * pair)};
  }
  template <class Of> INLINE void write_rotated(T *line, i64 pair, Of rotation) const {
    Packed<2 * UNIT>::of([&](int i) {
      const R a = both[i & ~1], b = both[i | 1];
      return i % 2 ? rotation(i / 2).second(a, b) : rotation(i / 2).first(a, b);
    }).template write<VECTOR>(line + 2 * pair);
  }
#else
  Packed<UNIT> a, b;

  INLINE static Unit read(const T *line, i64 pair) {
    return {Packed<UNIT>::read(line + pair), Packed<UNIT>::read(line + PAIRS + pair)};
  }
  template <class Of> INLINE void write_rotated(T *line, i64 pair, Of rotation) const {
    const auto first = Packed<UNIT>::of([&](int p) { return rotation(p).first(a[p], b[p]); });
    const auto second = Packed<UNIT>::of([&](int p) { return rotation(p).second(a[p], b[p]); });
    first.write(line + pair), second.write(line + PAIRS + pair);
  }
#endif
};

// Pair i turns `first_rate * 2 ** (i * log_ratio)` times round for each step of the position.
extern "C" __global__ void __launch_bounds__(THREADS, 4)
rotary(T *__restrict__ out, const T *__restrict__ x, const Position *__restrict__ positions,
       i64 lines, int heads, i64 row_stride, i64 head_stride, double first_rate, double log_ratio) {
  const i64 first_line = i64(blockIdx.x / SLICES) * LINES;
  const i64 first_pair = i64(blockIdx.x % SLICES) * BLOCK_PAIRS, first_row = first_line / heads;
  const u32 first_head = first_line - first_row * heads;
  const u32 own_lines = min(lines - first_line, i64(LINES));
  x += first_row * row_stride, out += first_line * (2 * PAIRS), positions += first_row;

  // Lines and rows count from the block's first, and columns in units.
  auto for_each_unit = [&](auto visit) {
    UNROLL for (int i = 0; i < HELD; i++) {
      const u32 unit = threadIdx.x + i * THREADS, line = unit / WIDTH, column = unit % WIDTH;
      const i64 pair = first_pair + column * UNIT;
      const u32 row = (first_head + line) / u32(heads);
      if (line < own_lines && pair < PAIRS) visit(i, line, row, column, pair);
    }
  };
  Unit held[HELD] = {};
  for_each_unit([&](int i, u32 line, u32 row, u32, i64 pair) {
    const u32 head = first_head + line - row * heads;
    held[i] = Unit::read(x + row * row_stride + head * head_stride, pair);
  });

  // By member of the unit, then row and column. The pitch avoids bank conflicts.
  __shared__ Rotation table[UNIT][(LINES * WIDTH + 15) / 16 * 16 + WIDTH % 16];
  constexpr u32 ROWS_AT_ONCE = THREADS / BLOCK_PAIRS;
  const u32 rows = (first_head + own_lines - 1) / u32(heads) + 1;
  u32 row = threadIdx.x / BLOCK_PAIRS;
  if (row < min(rows, ROWS_AT_ONCE)) {
    const u32 member = threadIdx.x % BLOCK_PAIRS / WIDTH, column = threadIdx.x % WIDTH;
    const double rate = first_rate * exp2(int(first_pair + column * UNIT + member) * log_ratio);
    _Pragma("unroll 4")
    for (; row < rows; row += ROWS_AT_ONCE) {
      table[member][row * WIDTH + column] = Rotation::by(positions[row] * rate);
    }
  }
  __syncthreads();

  for_each_unit([&](int i, u32 line, u32 row, u32 column, i64 pair) {
    auto rotation = [&](int member) { return table[member][row * WIDTH + column]; };
    held[i].write_rotated(out + i64(line) * (2 * PAIRS), pair, rotation);
  });
}
