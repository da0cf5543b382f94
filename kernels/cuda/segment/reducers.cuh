// The reductions, as small functors over values of type T.
//
// A State sums up some rows. `start` is the state of none, `add` takes in one more value,
// `combine` joins two states, and `finish` gives the result. Those that scan also have `of`, the
// state of one value.
//
// A reducer of two PASSES has no `start` or `add`. Its `Scout` reduces the rows, which gives a
// `pivot`; its `AboutPivot` reduces the rows less that pivot; and `state` joins the two results.
//
// Defines: T.
#include "common/packed.cuh"

struct OnePass {
  static constexpr int PASSES = 1;
};

// Unsigned arithmetic wraps as NumPy's does, for signed integers too.
struct Sum : OnePass {
  typedef Choose<is_float<T>, R, u64> State;
  INLINE static State start() { return 0; }
  INLINE static State of(Wide x) { return State(x); }
  INLINE static State combine(State a, State b) { return plus(a, b); }
  INLINE static void add(State &s, Wide x, i64) { s = plus(s, of(x)); }
  INLINE static State finish(State s, i64, double) { return s; }
};

struct WrappingProduct : Sum {
  INLINE static State start() { return 1; }
  INLINE static State combine(State a, State b) { return a * b; }
  INLINE static void add(State &s, Wide x, i64) { s *= State(x); }
};

// Of floats. With its exponent kept apart, no partial product overflows or underflows, however the
// factors are grouped. The mantissa is from 1 to 2 in size, or else 0, infinite or NaN.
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
  // Two powers of two reach beyond both ends of the range, and only the second product rounds.
  INLINE static R finish(State s, i64, double) {
    const int exponent = max(min(s.exponent, i64(2000)), i64(-2000)), half = exponent / 2;
    auto power = [](int n) { return __hiloint2double(n + 1023 << 20, 0); };
    return convert<R>(s.mantissa * power(half) * power(exponent - half));
  }
};

struct Mean : OnePass {
  typedef R State;
  INLINE static State start() { return 0; }
  INLINE static State combine(State a, State b) { return plus(a, b); }
  INLINE static void add(State &s, Wide x, i64) { s = plus(s, R(x)); }
  INLINE static R finish(State s, i64 rows, double) { return quotient(s, R(rows)); }
};

// Sums are taken about a pivot near the mean, so that a large mean cancels before it is squared.
template <bool ROOT> struct Variance {
  static constexpr int PASSES = 2;
  typedef Mean Scout;
  struct AboutPivot {
    struct State { R sum, squares; };
    INLINE static State start() { return {}; }
    INLINE static State combine(State a, State b) { return {a.sum + b.sum, a.squares + b.squares}; }
    INLINE static void add(State &s, R x, i64) { s.sum += x, s.squares += x * x; }
  };
  struct State { R rows, pivot, sum, squares; };
  INLINE static R pivot(R total, int rows) { return total / R(rows); }
  INLINE static State state(R, R pivot, typename AboutPivot::State s, int rows) {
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

struct CountNonzero : OnePass {
  typedef i64 State;
  INLINE static State start() { return 0; }
  INLINE static State combine(State a, State b) { return a + b; }
  INLINE static void add(State &s, Wide x, i64) { s += is_nonzero(x); }
  INLINE static i64 finish(State s, i64, double) { return s; }
};

struct Any : CountNonzero {
  INLINE static bool finish(State s, i64, double) { return s > 0; }
};

struct All : CountNonzero {
  INLINE static bool finish(State s, i64 rows, double) { return s == rows; }
};

// `sum` is of exp(x - pivot). NaN is passed over by `top`, and stays in `sum`.
struct LogSumExp {
  static constexpr int PASSES = 2;
  struct Scout {
    typedef R State;
    INLINE static State start() { return -infinity<R>(); }
    INLINE static State combine(State a, State b) { return fmax(a, b); }
    INLINE static void add(State &s, Wide x, i64) { s = fmax(s, R(x)); }
  };
  struct AboutPivot : Mean {
    INLINE static void add(State &s, R x, i64) { s += exponential(x); }
  };
  struct State { R top, sum; };
  // An infinite top cannot be subtracted; the sum is then 0 or infinite about any pivot.
  INLINE static R pivot(R top, int = 0) { return fabs(top) < infinity<R>() ? top : 0; }
  INLINE static State state(R top, R, R sum, int) { return {top, sum}; }
  INLINE static State combine(State a, State b) {
    const R top = fmax(a.top, b.top), p = pivot(top);
    return {top, a.sum * exponential(a.top - p) + b.sum * exponential(b.top - p)};
  }
  INLINE static R finish(State s, i64, double) { return pivot(s.top) + log(s.sum); }
};
