// The steps of a general scan, as small functors.
//
// `next` takes a Value down one row, as a loop would. A State sums up some consecutive rows: `of`
// gives that of one row, `first` that of an item's first row, and `extend` and `combine` add later
// rows of the same item. If a State `restarts`, it holds an item's first row. Its `value` is then
// the result at its last row, and earlier rows do not matter.
//
// Macros: T.
#include "segment/reducers.cuh"

// h = Op::combine(h, b), which any grouping leaves exact.
template <class Op> struct Running {
  static constexpr bool AFFINE = false;
  typedef Wide Value;
  struct State { Wide value; Bytes<sizeof(Wide)> restarts; };

  INLINE static Value read(T x) { return widen(x); }
  INLINE static T written(Value h) { return narrow<T>(h); }
  INLINE static Value next(Value h, double, Value b) { return Op::combine(h, b); }
  INLINE static State of(double, Value b) { return {b, false}; }
  INLINE static State first(Value h) { return {h, true}; }
  INLINE static State extend(State s, double, Value b) { return {next(s.value, 0, b), s.restarts}; }
  INLINE static State combine(State s, State later) { return extend(s, 0, later.value); }
};

struct And { template <class X> INLINE static X combine(X a, X b) { return a & b; } };
struct Or { template <class X> INLINE static X combine(X a, X b) { return a | b; } };
struct Xor { template <class X> INLINE static X combine(X a, X b) { return a ^ b; } };

// h = a * h + b, in float64. Some rows together are again such a map: its factor is
// `mantissa * 2**exponent`, so that no product of factors overflows or underflows.
template <class X> struct Affine {
  static constexpr bool AFFINE = true;
  static constexpr int FARTHEST = 1 << 29;  // Two such exponents still add up in an int.
  typedef double Value;
  struct State {
    double value, mantissa;
    int exponent;
    u16 restarts, grows;  // `grows`: some factor of the item so far is over 1 in size.
  };

  template <class Any> INLINE static double read(Any x) { return convert<double>(widen(x)); }
  INLINE static X written(double h) { return narrow<X>(convert<Real<X>>(h)); }
  INLINE static double next(double h, double a, double b) { return fma(a, h, b); }
  INLINE static State of(double a, double b) {
    State s{b, 0, 0, false, fabs(a) > 1};
    s.mantissa = frexp(a, &s.exponent);
    return s;
  }
  INLINE static State first(double h) { return {h, 0, 0, true, false}; }
  INLINE static State extend(State s, double a, double b) {
    int shift;
    const double mantissa = frexp(s.mantissa * a, &shift);
    return {next(s.value, a, b), mantissa, s.exponent + shift, s.restarts,
            u16(s.grows | fabs(a) > 1)};
  }
  INLINE static State combine(State s, State later) {
    int shift;
    const double mantissa = frexp(s.mantissa * later.mantissa, &shift);
    return {ldexp(later.mantissa * s.value, later.exponent) + later.value, mantissa,
            max(min(s.exponent + later.exponent + shift, FARTHEST), -FARTHEST), s.restarts,
            u16(s.grows | later.grows)};
  }

  // Whether regrouping kept the `h` of a loop, whose last term was `b`. It may not where large
  // factors make large terms cancel, or where the loop leaves the range of float64.
  INLINE static bool agrees(State s, double h, double b) {
    if (!isfinite(h) || !isfinite(s.value)) return h == s.value || (h != h && s.value != s.value);
    return !s.grows || fabs(h - s.value) <= 0x1p-30 * fabs(h) + 0x1p-30 * fabs(b) + 0x1p-1040;
  }
};
