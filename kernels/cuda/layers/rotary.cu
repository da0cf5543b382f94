// Rotary position embedding. A *line* is one head of one row. A block takes LINES of them, and up
// to a pair for each thread along them. While they are on their way from memory, it works out the
// sine and cosine of each angle once, for all heads to share.
//
// Defines: T, Position, THREADS, PAIRS (in a line), INTERLEAVED, VECTOR (elements in an access),
// UNIT (pairs that a thread turns together), WIDTH (a block's units along a line), LINES.
#include "common/packed.cuh"

constexpr int BLOCK_PAIRS = WIDTH * UNIT, SLICES = (PAIRS + BLOCK_PAIRS - 1) / BLOCK_PAIRS;
constexpr int HELD = (LINES * WIDTH + THREADS - 1) / THREADS;
static_assert(BLOCK_PAIRS <= THREADS, "a thread works out the angles of one pair");

struct alignas(2 * sizeof(R)) Turn {
  R cosine, sine;

  // Only the whole turns come off in float64, which most GPUs are slow at.
  INLINE static Turn by(double turns) {
    Turn turn;
    sincospi(2 * R(turns - rint(turns)), &turn.sine, &turn.cosine);
    return turn;
  }
  INLINE R first(R a, R b) const { return a * cosine - b * sine; }
  INLINE R second(R a, R b) const { return b * cosine + a * sine; }
};

// UNIT pairs of a line, from `pair` on. Member p of the unit turns by `turn(p)`.
struct Unit {
#if INTERLEAVED
  Packed<2 * UNIT> both;

  INLINE static Unit read(const T *line, i64 pair) {
    return {Packed<2 * UNIT>::read<VECTOR>(line + 2 * pair)};
  }
  template <class Turns> INLINE void write_turned(T *line, i64 pair, Turns turn) const {
    Packed<2 * UNIT>::of([&](int i) {
      const R a = both[i & ~1], b = both[i | 1];
      return i % 2 ? turn(i / 2).second(a, b) : turn(i / 2).first(a, b);
    }).template write<VECTOR>(line + 2 * pair);
  }
#else
  Packed<UNIT> a, b;

  INLINE static Unit read(const T *line, i64 pair) {
    return {Packed<UNIT>::read(line + pair), Packed<UNIT>::read(line + PAIRS + pair)};
  }
  template <class Turns> INLINE void write_turned(T *line, i64 pair, Turns turn) const {
    const auto first = Packed<UNIT>::of([&](int p) { return turn(p).first(a[p], b[p]); });
    const auto second = Packed<UNIT>::of([&](int p) { return turn(p).second(a[p], b[p]); });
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

  // By member of the unit, then row and column. The pitch spreads a row's turns over the banks.
  __shared__ Turn turns[UNIT][(LINES * WIDTH + 15) / 16 * 16 + WIDTH % 16];
  constexpr u32 ROWS_AT_ONCE = THREADS / BLOCK_PAIRS;
  const u32 rows = (first_head + own_lines - 1) / u32(heads) + 1;
  u32 row = threadIdx.x / BLOCK_PAIRS;
  if (row < min(rows, ROWS_AT_ONCE)) {
    const u32 member = threadIdx.x % BLOCK_PAIRS / WIDTH, column = threadIdx.x % WIDTH;
    const double rate = first_rate * exp2(int(first_pair + column * UNIT + member) * log_ratio);
    _Pragma("unroll 4")
    for (; row < rows; row += ROWS_AT_ONCE) {
      turns[member][row * WIDTH + column] = Turn::by(positions[row] * rate);
    }
  }
  __syncthreads();

  for_each_unit([&](int i, u32 line, u32 row, u32 column, i64 pair) {
    auto turn = [&](int member) { return turns[member][row * WIDTH + column]; };
    held[i].write_turned(out + i64(line) * (2 * PAIRS), pair, turn);
  });
}
