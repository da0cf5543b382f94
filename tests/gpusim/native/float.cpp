// Floating-point arithmetic. The .approx instructions get the host's accurate result.
#if defined(__FMA__)
#include <immintrin.h>
#endif

#include "decoder.h"

namespace {

// A NaN loses unless `KeepNaN`; -0 is less than +0.
template <bool Greatest, bool KeepNaN>
struct Extreme {
    template <class T>
    T operator()(T a, T b) const {
        using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
        Bits x = std::bit_cast<Bits>(a), y = std::bit_cast<Bits>(b);
        T tie = std::bit_cast<T>(Greatest ? x & y : x | y);
        bool first = (Greatest ? a > b : a < b) | (KeepNaN ? a != a : b != b);
        return a == b ? tie : first ? a : b;
    }
};

template <class F, bool Greatest>
void decode_extreme(Decoder& d, Type type) {
    bool keep_nan = type.bits < 64 && d.take("NaN");
    if (keep_nan || type.is_short_float()) d.require_architecture(80);
    auto choose = [&]<class Function>(Function function) {
        if constexpr (std::is_same_v<typename F::Value, float>) {
            if (d.signature.size() == 4) {
                d.require_architecture(100);
                return d.lanewise<F, F, F, F>(
                    [](float a, float b, float c) { return Function{}(Function{}(a, b), c); });
            }
        }
        d.lanewise<F, F, F>(function);
    };
    if (keep_nan) choose(Extreme<Greatest, true>{});
    else choose(Extreme<Greatest, false>{});
}

// Most of what exact attention and products issue. Under -frounding-math the compiler does not
// vectorise std::fma, though the vector instruction obeys the rounding mode too.
#if defined(__FMA__)
template <class F>
void multiply_add_floats(Warp& warp, const Instruction& instruction, Mask mask) {
    __m256 terms[3][kLanes / 8], sums[kLanes / 8];
    for (int term = 0; term < 3; ++term) {
        const Row* source = warp.operand(instruction, 1 + term);
        float* lanes = reinterpret_cast<float*>(terms[term]);
        for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = F::get(source, lane);
    }
    for (int part = 0; part < kLanes / 8; ++part)
        sums[part] = _mm256_fmadd_ps(terms[0][part], terms[1][part], terms[2][part]);
    Row result;
    for (int lane = 0; lane < kLanes; ++lane)
        F::put(&result, lane, reinterpret_cast<const float*>(sums)[lane]);
    assign(*warp.operand(instruction, 0), result, mask);
}
#endif

template <class F>
void decode_multiply_add(Decoder& d) {
    using T = typename F::Value;
    d.lanewise<F, F, F, F>([](T a, T b, T c) { return std::fma(a, b, c); });
#if defined(__FMA__)
    if constexpr (std::is_same_v<F, F32> || std::is_same_v<F, F32Flushed>)
        d.operation.run = multiply_add_floats<F>;
#endif
}

void take_rounding(Decoder& d) {
    d.operation.rounding = std::max(d.take_any({"rn", "rz", "rm", "rp"}), 0);
}

template <class F>
void decode_any_width(Decoder& d, Type type) {
    using T = typename F::Value;
    if (d.name == "add") d.lanewise<F, F, F>([](T a, T b) { return a + b; });
    if (d.name == "sub") d.lanewise<F, F, F>([](T a, T b) { return a - b; });
    if (d.name == "mul") d.lanewise<F, F, F>([](T a, T b) { return a * b; });
    if (d.operation.run && type.kind == Kind::brain) d.require_architecture(90);
    if (d.name == "fma" || d.name == "mad") decode_multiply_add<F>(d);
    if (d.operation.run) {
        take_rounding(d);
        take_clamp(d, type);
    }
    if (d.name == "min") decode_extreme<F, false>(d, type);
    if (d.name == "max") decode_extreme<F, true>(d, type);
    if (d.name == "abs") d.lanewise<F, F>([](T a) { return std::fabs(a); });
    if (d.name == "neg") d.lanewise<F, F>([](T a) { return -a; });
    if ((d.name == "ex2" || d.name == "tanh") && d.take("approx")) {
        if (type.kind == Kind::brain) d.require_architecture(90);
        if (d.name == "ex2") d.lanewise<F, F>([](T a) { return std::exp2(a); });
        else d.lanewise<F, F>([](T a) { return std::tanh(a); });
    }
}

template <class F>
void decode_full_width(Decoder& d) {
    using T = typename F::Value;
    auto unary = [&](auto function) { d.lanewise<F, F>(function); };
    bool approximate = d.take("approx");
    if (!approximate && !(d.name == "div" && d.take("full"))) take_rounding(d);
    if (d.name == "div" && approximate)
        // The reciprocal of a divisor above 2**126 is flushed to zero.
        d.lanewise<F, F, F>(
            [](T a, T b) { return std::fabs(b) > 0x1p126f ? a * std::copysign(T{0}, b) : a / b; });
    else if (d.name == "div") d.lanewise<F, F, F>([](T a, T b) { return a / b; });
    if (d.name == "rcp") unary([](T a) { return 1 / a; });
    if (d.name == "sqrt") unary([](T a) { return std::sqrt(a); });
    if (!approximate) return;
    if (d.name == "rsqrt") unary([](T a) { return T(1 / std::sqrt(double{a})); });
    if (d.name == "lg2") unary([](T a) { return std::log2(a); });
    if (d.name == "sin") unary([](T a) { return std::sin(a); });
    if (d.name == "cos") unary([](T a) { return std::cos(a); });
}

template <class F, class Bits>
void decode_inspection(Decoder& d) {
    using T = typename F::Value;
    using B = typename Bits::Value;
    auto test = [&](std::string_view property, auto function) {
        if (d.name == "testp" && d.take(property)) d.lanewise<Predicate, F>(function);
    };
    test("finite", [](T a) { return std::isfinite(a); });
    test("infinite", [](T a) { return std::isinf(a); });
    test("number", [](T a) { return a == a; });
    test("notanumber", [](T a) { return a != a; });
    test("normal", [](T a) { return std::isnormal(a) || a == 0; });
    test("subnormal", [](T a) { return std::fpclassify(a) == FP_SUBNORMAL; });
    if (d.name == "copysign")
        d.lanewise<Bits, Bits, Bits>([](B sign, B size) {
            constexpr B kMagnitude = ~B{0} >> 1;
            return (sign & ~kMagnitude) | (size & kMagnitude);
        });
}

}  // namespace

void take_clamp(Decoder& d, Type type) {
    int clamp = d.take_any({"sat", "relu"});
    if (clamp < 0) return;
    if (clamp == 1) d.require_architecture(80);
    d.with_float(type, false, [&]<class F>(F) {
        using T = typename F::Value;
        if (clamp == 0) d.epilogue<F>([](T a) { return a > 0 ? std::min(a, T{1}) : T{0}; });
        else d.epilogue<F>([](T a) { return a <= 0 ? T{0} : a; });
    });
}

bool decode_float(Decoder& d) {
    if (!d.has_float_type()) return false;
    Type type = d.take_type();
    // Of the 16-bit forms only ex2 of bfloat16, which must be written so, may have .ftz here.
    bool flush =
        (!type.is_short_float() || (d.name == "ex2" && type.kind == Kind::brain)) && d.take("ftz");
    d.with_float(type, flush, [&]<class F>(F) { decode_any_width<F>(d, type); });
    if (d.operation.run || type.is_short_float()) return true;
    if (type.bits == 64) decode_inspection<F64, U64>(d);
    else decode_inspection<F32, U32>(d);
    if (d.operation.run) return true;
    if (type.bits == 64) decode_full_width<F64>(d);
    else if (flush) decode_full_width<F32Flushed>(d);
    else decode_full_width<F32>(d);
    return true;
}
