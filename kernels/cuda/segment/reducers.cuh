// The reductions, as small functors over values of type T.
//
// A State summarises some rows. `start` is the state of none, and `of`, for scans, that of one.
// `add` takes in one more value, `combine` merges two states, and `finish` gives the result.
//
// A reducer of two PASSES has no `start` or `add`. Its `FirstPass` reduces the rows to find a
// `pivot`. Its `SecondPass` reduces the rows minus that pivot, and `state` packs the two results.
//
// Macros: T.
#include "common/packed.cuh"

struct OnePass {
  static constexpr int PASSES = 1;
};

template <class Total> struct SumIn : OnePass {
  typedef Total State;
  INLINE static State start() { return 0; }
  INLINE static State of(Wide x) { return State(x); }
  INLINE static State combine(State a, State b) { return plus(a, b); }
  INLINE static void add(State &s, Wide x, i64) { s = plus(s, of(x)); }
  INLINE static State finish(State s, i64, double) { return s; }
};

// Unsigned arithmetic wraps as NumPy's does, for signed integers too.
typedef SumIn<Choose<is_float<T>, R, u64>> Sum;

struct WrappingProduct : Sum {
  INLINE static State start() { return 1; }
  INLINE static State combine(State a, State b) { return a * b; }
  INLINE static void add(State &s, Wide x, i64) { s *= State(x); }
};

// A product of floats. The exponent is kept apart, so that no grouping of the factors overflows or
// underflows. The mantissa is from 1 to 2 in size, or else 0, infinite or NaN.
struct ScaledProduct : OnePass {
  struct State { double mantissa; i64 exponent; };
  // `x` is not subnormal.
  INLINE static State split(double x, i64 exponent) {
    const int high = __double2hiint(x), field = high >> 20 & 0x7ff;
    const int shift = field == 0 || field == 0x7ff ? 0 : field - 1023;
    return {__hiloint2double(high - shift * (1 << 20), __double2loint(x)), exponent + shift};
  }
  INLINE static State start() { return {1, 0}; }
  INLINE static State of(Wide x) {
    const double wide = convert<double>(R(x));
    const bool is_tiny = is_same<T, double> && fabs(wide) < 0x1p-1022;
    return split(is_tiny ? wide * 0x1p64 : wide, is_tiny ? -64 : 0);
  }
  INLINE static State combine(State a, State b) {
    return split(a.mantissa * b.mantissa, a.exponent + b.exponent);
  }
  INLINE static void add(State &s, Wide x, i64) { s = combine(s, of(x)); }
  // The exponent may not fit one double, so it is applied in halves. Only the second rounds.
  INLINE static R finish(State s, i64, double) {
    const int exponent = max(min(s.exponent, i64(2000)), i64(-2000)), half = exponent / 2;
    auto power = [](int n) { return __hiloint2double(n + 1023 << 20, 0); };
    return convert<R>(s.mantissa * power(half) * power(exponent - half));
  }
};

struct Mean : SumIn<R> {
  INLINE static R finish(State s, i64 rows, double) { return quotient(s, R(rows)); }
};

// Sums are taken about a pivot near the mean, so that a large mean cancels before it is squared.
template <bool ROOT> struct Variance {
  static constexpr int PASSES = 2;
  typedef Mean FirstPass;
  struct SecondPass {
    struct State { R sum, squares; };
    INLINE static State start() { return {}; }
    INLINE static State combine(State a, State b) { return {a.sum + b.sum, a.squares + b.squares}; }
    INLINE static void add(State &s, R x, i64) { s.sum += x, s.squares += x * x; }
  };
  struct State { R rows, pivot, sum, squares; };
  INLINE static R pivot(R total, int rows) { return total / R(rows); }
  INLINE static State state(R, R pivot, typename SecondPass::State s, int rows) {
    return {R(rows), pivot, s.sum, s.squares};
  }
  INLINE static State about(State s, R pivot) {
    const R shift = s.pivot - pivot, sum = s.sum + s.rows * shift;
    return {s.rows, pivot, sum, s.squares + shift * (s.sum + sum)};
  }
  INLINE static State combine(State a, State b) {
    const R rows = a.rows + b.rows, pivot = a.pivot + (b.pivot - a.pivot) * (b.rows / rows);
    a = about(a, pivot), b = about(b, pivot);
    return {rows, pivot, a.sum + b.sum, a.squares + b.squares};
  }
  INLINE static R finish(State s, i64 rows, double ddof) {
    const bool overflowed = s.squares == infinity<R>();
    const R squares = overflowed ? s.squares : s.squares - s.sum * (s.sum / s.rows);
    const R variance = (squares < 0 ? 0 : squares) / max(R(rows) - R(ddof), R(0));
    return ROOT ? sqrt(variance) : variance;
  }
};

template <bool MAX> struct Order {
  // The value that every other beats or ties with.
  INLINE static Wide worst() {
    if constexpr (is_float<T>) {
      return MAX ? -infinity<Wide>() : infinity<Wide>();
    } else if constexpr (is_same<T, bool>) {
      return !MAX;
    } else {
      const u64 least = Wide(-1) < Wide(1) ? 1ull << (8 * sizeof(T) - 1) : 0;
      return Wide(MAX ? least : ~least);
    }
  }
  // NaN beats every number.
  INLINE static bool beats(Wide a, Wide b) {
    return (MAX ? greater(a, b) : greater(b, a)) | (a != a & b == b);
  }
};

template <bool MAX> struct Extreme : OnePass {
  typedef Wide State;
  INLINE static State start() { return Order<MAX>::worst(); }
  INLINE static State combine(State a, State b) { return Order<MAX>::beats(b, a) ? b : a; }
  INLINE static void add(State &s, Wide x, i64) { s = combine(s, x); }
  INLINE static Wide finish(State s, i64, double) { return s; }
};

template <bool MAX> struct ArgExtreme : OnePass {
  // Eight bytes for the value whatever its type, so that a state has no unwritten padding.
  struct State { u64 bits; i64 row; };
  static constexpr i64 NO_ROW = 0x7fffffffffffffff;
  INLINE static State of(Wide x, i64 row) { return {bit_cast<Bytes<sizeof(Wide)>>(x), row}; }
  INLINE static bool beats(State a, State b) {
    return Order<MAX>::beats(bit_cast<Wide>(a.bits), bit_cast<Wide>(b.bits));
  }
  INLINE static State start() { return of(Order<MAX>::worst(), NO_ROW); }
  INLINE static State combine(State a, State b) {
    return beats(b, a) | (!beats(a, b) & b.row < a.row) ? b : a;
  }
  // One thread's rows come in rising order, so a tie never replaces.
  INLINE static void add(State &s, Wide x, i64 row) {
    if (beats(of(x, row), s) | s.row == NO_ROW) s = of(x, row);
  }
  INLINE static i64 finish(State s, i64, double) { return s.row; }
};

struct CountNonzero : SumIn<i64> {
  INLINE static void add(State &s, Wide x, i64) { s += is_nonzero(x); }
};

struct CountNan : SumIn<i64> {
  INLINE static void add(State &s, Wide x, i64) { s += x != x; }
};

struct NanSum : SumIn<R> {
  INLINE static void add(State &s, Wide x, i64) { s = plus(s, x == x ? of(x) : 0); }
};

struct NanMean : OnePass {
  // Eight bytes for the sum whatever its type, so that a state has no unwritten padding.
  struct State { u64 bits; i64 count; };
  INLINE static R sum(State s) { return bit_cast<R>(s.bits); }
  INLINE static State of(R sum, i64 count) { return {bit_cast<Bytes<sizeof(R)>>(sum), count}; }
  INLINE static State start() { return {}; }
  INLINE static State combine(State a, State b) {
    return of(plus(sum(a), sum(b)), a.count + b.count);
  }
  INLINE static void add(State &s, Wide x, i64) { s = combine(s, of(x == x ? R(x) : 0, x == x)); }
  INLINE static R finish(State s, i64, double) { return quotient(sum(s), R(s.count)); }
};

struct Any : CountNonzero {
  INLINE static bool finish(State s, i64, double) { return s > 0; }
};

struct All : CountNonzero {
  INLINE static bool finish(State s, i64 rows, double) { return s == rows; }
};

// The online softmax: `sum` is of exp(x - row_max). `row_max` ignores a NaN, and `sum` keeps it.
struct LogSumExp {
  static constexpr int PASSES = 2;
  struct FirstPass {
    typedef R State;
    INLINE static State start() { return -infinity<R>(); }
    INLINE static State combine(State a, State b) { return fmax(a, b); }
    INLINE static void add(State &s, Wide x, i64) { s = fmax(s, R(x)); }
  };
  struct SecondPass : Mean {
    INLINE static void add(State &s, R x, i64) { s += exponential(x); }
  };
  struct State { R row_max, sum; };
  // An infinite maximum cannot be subtracted; the sum is then 0 or infinite about any pivot.
  INLINE static R pivot(R row_max, int = 0) { return fabs(row_max) < infinity<R>() ? row_max : 0; }
  INLINE static State state(R row_max, R, R sum, int) { return {row_max, sum}; }
  INLINE static State combine(State a, State b) {
    const R row_max = fmax(a.row_max, b.row_max), p = pivot(row_max);
    return {row_max, a.sum * exponential(a.row_max - p) + b.sum * exponential(b.row_max - p)};
  }
  INLINE static R finish(State s, i64, double) { return pivot(s.row_max) + log(s.sum); }
};
