// Activations and their derivatives. Activation is one of the functors below.
//
// All but ReLU are x times the CDF of a symmetric distribution. They are computed from its `tail`,
// the chance of exceeding |x|, and its `density` there. Those neither cancel nor overflow.
//
// Macros: T, THREADS, Activation.
#include "layers/elementwise.cuh"

struct Distribution { R tail, density; };

// Every tail and density is 0 from here on, so an infinite x can be clamped to this.
constexpr R FAR = 1000;

// The quick exponential loses accuracy as its argument grows, but not so much that halves show it.
INLINE R decay(R x) { return is_half<T> ? exponential(-x) : exp(-x); }

// The logistic distribution of u, which rises with x at the given rate.
INLINE Distribution logistic(R u, R rate) {
  const R odds = decay(u), body = reciprocal(1 + odds), tail = odds * body;
  return {tail, tail * body * rate};
}

struct silu {
  INLINE static Distribution at(R x) { return logistic(x, 1); }
};

// (1 + tanh(u)) / 2 is the logistic function of 2u.
struct gelu_tanh {
  INLINE static Distribution at(R x) {
    constexpr double LINEAR = 2 * 0.7978845608028654, CUBIC = 0.044715 * LINEAR;
    return logistic(x * (R(LINEAR) + R(CUBIC) * (x * x)), R(LINEAR) + R(3 * CUBIC) * (x * x));
  }
};

template <int N> INLINE float polynomial(const float (&highest_first)[N], float x) {
  float sum = highest_first[0];
  UNROLL for (int i = 1; i < N; i++) sum = sum * x + highest_first[i];
  return sum;
}

struct gelu {
  // The normal tail over exp(-x * x / 2). erfc would take longer than the memory does, so these are
  // minimax fits up to 14.2, good to 5e-6 of the value for halves and 3e-7 for floats.
  INLINE static double tail_ratio(double x) { return 0.5 * erfcx(x * 0.7071067811865476); }
  INLINE static float tail_ratio(float x) {
    constexpr float COARSE[] = {-88.82557f, 68.98012f,  0.7588605f,
                                4.6889257f, 1.2541943f, 0.39975145f};
    constexpr float FINE[] = {-387.0571f, 675.31915f, -426.38687f, 96.76231f,  -5.746936f,
                              7.389132f,  2.8216643f, 1.149389f,   0.39890978f};
    const float t = reciprocal(x + (is_half<T> ? 3.25f : 2.875f));
    return t * (is_half<T> ? polynomial(COARSE, t) : polynomial(FINE, t));
  }
  INLINE static Distribution at(R x) {
    const R square = x * x;
    // The exponential magnifies the rounding of the square. A half's square is exact.
    const R bell = is_half<T> ? power_of_two(square * R(-LOG2_E / 2))
                              : decay(square / 2) * (1 - fma(x, x, -square) / 2);
    return {bell * tail_ratio(x), bell * R(0.3989422804014327)};
  }
};

struct relu;

// True of NaN, and of subnormals too.
INLINE bool passes(R x) { return greater(x, R(0)) | x != x; }

template <class Kind> INLINE R activate(R x) {
  if constexpr (is_same<Kind, relu>) {
    return passes(x) ? x : 0;
  } else {
    const R size = fmin(fabs(x), FAR);
    return (x < 0 ? 0 : x) - size * Kind::at(size).tail;
  }
}

template <class Kind> INLINE R times_slope(R x, R grad) {
  if constexpr (is_same<Kind, relu>) {
    return passes(x) ? grad : 0;
  } else {
    const R size = fabs(x) > FAR ? FAR : fabs(x);  // NaN stays.
    const Distribution there = Kind::at(size);
    const R on_the_left = there.tail - size * there.density;
    return grad * (x < 0 ? on_the_left : 1 - on_the_left);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
activation(T *__restrict__ out, const T *__restrict__ x, i64 size) {
  const Vector own = read_own(x, size);
  write_own(out, size, [&](int i) { return activate<Activation>(own[i]); });
}

extern "C" __global__ void __launch_bounds__(THREADS)
activation_backward(T *__restrict__ out, const T *__restrict__ x, const T *__restrict__ grad,
                    i64 size) {
  const Vector own = read_own(x, size), own_grad = read_own(grad, size);
  write_own(out, size, [&](int i) { return times_slope<Activation>(own[i], own_grad[i]); });
}
