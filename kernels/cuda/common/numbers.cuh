// Number types, conversions and vector accesses. NVRTC has no standard headers, and doing without
// CUDA's half-precision ones makes each compilation several times quicker.

typedef signed char i8;
typedef short i16;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
struct f16 { u16 bits; };
struct bf16 { u16 bits; };

#define INLINE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

constexpr int WARP = 32;
constexpr u32 ALL_LANES = 0xffffffff;
constexpr bool SM80_OR_LATER = __CUDA_ARCH__ >= 800;  // Has cp.async, and mma.sync on bfloat16.

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;
template <bool FIRST, class A, class B> struct Choice { typedef A type; };
template <class A, class B> struct Choice<false, A, B> { typedef B type; };
template <bool FIRST, class A, class B> using Choose = typename Choice<FIRST, A, B>::type;

template <class X> constexpr bool is_half = is_same<X, f16> || is_same<X, bf16>;
template <class X> constexpr bool is_float = is_half<X> || is_same<X, float> || is_same<X, double>;

// The type that fractional results of X are computed in.
template <class X> using Real = Choose<is_half<X> || is_same<X, float>, float, double>;

template <class To, class From> INLINE To bit_cast(From from) {
  static_assert(sizeof(To) <= sizeof(From), "takes the low bytes");
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

template <class R> INLINE R infinity() { return R(__int_as_float(0x7f800000)); }
template <class R> INLINE R not_a_number() { return R(__int_as_float(0x7fc00000)); }

// Halves become floats, exactly. Everything else stays as it is.
template <class X> INLINE X widen(X x) { return x; }
INLINE float widen(bf16 x) { return __uint_as_float(u32(x.bits) << 16); }
INLINE float widen(f16 x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}

// Rounds to the nearest X, ties to even.
template <class X, class From> INLINE X narrow(From x) {
  if constexpr (is_half<X>) {
    X half;
    if constexpr (is_same<X, f16>) {
      asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"(x));
    } else if constexpr (SM80_OR_LATER) {
      asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(half.bits) : "f"(x));
    } else {
      u32 bits = __float_as_uint(x);
      half.bits = x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
    return half;
  } else {
    return X(x);
  }
}

// Rounds two floats to halves in one instruction (sm_80+).
template <class Half> INLINE u32 pack_pair(float low, float high) {
  u32 pair;
  if constexpr (is_same<Half, f16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

// CuPy compiles with -ftz=true, which takes subnormal floats for zero. These comparisons do not.
template <class X> INLINE bool greater(X a, X b) { return a > b; }
INLINE bool greater(float a, float b) {
  u32 answer;
  asm("{ .reg .pred p; setp.gt.f32 p, %1, %2; selp.u32 %0, 1, 0, p; }"
      : "=r"(answer) : "f"(a), "f"(b));
  return answer;
}
template <class X> INLINE bool is_nonzero(X x) { return x != 0; }
INLINE bool is_nonzero(float x) { return __float_as_uint(x) << 1 != 0; }

// Arithmetic that keeps subnormals too. It costs no more than the operators.
template <class X> INLINE X plus(X a, X b) { return a + b; }
INLINE float plus(float a, float b) {
  asm("add.rn.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
INLINE double multiply_add(double a, double b, double c) { return fma(a, b, c); }
INLINE float multiply_add(float a, float b, float c) {
  asm("fma.rn.f32 %0, %1, %2, %0;" : "+f"(c) : "f"(a), "f"(b));
  return c;
}
INLINE double quotient(double a, double b) { return a / b; }
INLINE float quotient(float a, float b) {
  asm("div.rn.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
template <class To, class From> INLINE To convert(From x) {
  To to;
  if constexpr (is_same<To, From>) to = x;
  else if constexpr (is_same<To, double>) asm("cvt.f64.f32 %0, %1;" : "=d"(to) : "f"(x));
  else asm("cvt.rn.f32.f64 %0, %1;" : "=f"(to) : "d"(x));
  return to;
}

// One instruction each for floats, good to about two units in the last place.
INLINE double power_of_two(double x) { return exp2(x); }
INLINE float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
INLINE double reciprocal(double x) { return 1 / x; }
INLINE float reciprocal(float x) { return __fdividef(1, x); }
INLINE double log_base_two(double x) { return log2(x); }
INLINE float log_base_two(float x) { return __log2f(x); }
constexpr double LOG2_E = 1.4426950408889634, LN_2 = 0.6931471805599453;
INLINE double exponential(double x) { return exp(x); }
INLINE float exponential(float x) { return power_of_two(x * float(LOG2_E)); }

// Returns a float, double or address unchanged, but hides its origin from the compiler. So it is
// computed here: neither hoisted out of a loop, nor recomputed at each use.
template <class X> INLINE X opaque(X x) {
  if constexpr (is_same<X, float>) asm volatile("" : "+f"(x));
  else if constexpr (is_same<X, double>) asm volatile("" : "+d"(x));
  else asm volatile("" : "+l"(x));
  return x;
}

// N neighbouring elements that move in one access, or in 16-byte accesses if they are larger.
template <class X, int N> struct alignas(sizeof(X) * N < 16 ? sizeof(X) * N : 16) Pack {
  X at[N];
};

// An opaque unit of 1, 2, 4, 8 or 16 bytes.
template <int BYTES>
using Bytes = Choose<BYTES == 16, uint4,
              Choose<BYTES == 8, u64, Choose<BYTES == 4, u32, Choose<BYTES == 2, u16, u8>>>>;

// Going through Bytes keeps the compiler from splitting an access into its elements.
template <int N, class X, class Get> INLINE Pack<X, N> get_units(const X *from, Get get) {
  typedef Bytes<alignof(Pack<X, N>)> Unit;
  Pack<Unit, sizeof(Pack<X, N>) / sizeof(Unit)> units;
  const Unit *source = reinterpret_cast<const Unit *>(from);
  UNROLL for (Unit &unit : units.at) unit = get(source++);
  return bit_cast<Pack<X, N>>(units);
}
template <int N, class X> INLINE Pack<X, N> load(const X *from) {
  return get_units<N>(from, [](auto *source) { return *source; });
}
// Bypasses the L1 cache, which does not see what other blocks write.
template <int N, class X> INLINE Pack<X, N> load_fresh(const X *from) {
  return get_units<N>(from, [](auto *source) { return __ldcg(source); });
}

template <class X, int N, class Put> INLINE void put_units(X *to, Pack<X, N> pack, Put put) {
  typedef Bytes<alignof(Pack<X, N>)> Unit;
  Unit *target = reinterpret_cast<Unit *>(to);
  const auto units = bit_cast<Pack<Unit, sizeof(Pack<X, N>) / sizeof(Unit)>>(pack);
  UNROLL for (Unit unit : units.at) put(target++, unit);
}
template <int N, class X> INLINE void store_shared(X *to, Pack<X, N> pack) {
  put_units(to, pack, [](auto *target, auto unit) { *target = unit; });
}
// The compiler splits a plain assignment when it merges branches that end in stores, but not this.
template <int N, class X> INLINE void store(X *to, Pack<X, N> pack) {
  put_units(to, pack, [](auto *target, auto unit) { __stwb(target, unit); });
}

// The value held by lane `this lane ^ distance`, of any type. Every lane must call it.
template <class X> INLINE X shuffle_xor(X value, int distance) {
  u32 words[(sizeof(X) + 3) / 4] = {};
  memcpy(words, &value, sizeof(X));
  UNROLL for (u32 &word : words) word = __shfl_xor_sync(ALL_LANES, word, distance);
  memcpy(&value, words, sizeof(X));
  return value;
}

// Every lane must call it, and all get the same bits.
template <class X> INLINE X warp_sum(X x) {
  UNROLL for (int distance = 1; distance < WARP; distance *= 2) x += shuffle_xor(x, distance);
  return x;
}
