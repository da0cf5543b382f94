// cvt between every pair of integer and float types.
#include <utility>

#include "decoder.h"

namespace {

template <class To, class From>
To saturate_integer(From value) {
    using Limits = std::numeric_limits<To>;
    if (std::cmp_less(value, Limits::min())) return Limits::min();
    return std::cmp_greater(value, Limits::max()) ? Limits::max() : To(value);
}

// NaN gives zero, except from f64 or to 64 bits, where it gives the top bit alone.
template <class To, class Source>
To round_to_integer(typename Source::Value value) {
    using Limits = std::numeric_limits<To>;
    if (value != value)
        return Source::rows == 2 || sizeof(To) == 8 ? To(To{1} << (8 * sizeof(To) - 1)) : To{0};
    double rounded = std::nearbyint(value);
    if (rounded >= power_of_two(Limits::digits)) return Limits::max();
    return rounded <= double(Limits::min()) ? Limits::min() : To(rounded);
}

// A destination register may be wider than the instruction's type.
template <bool Signed>
void extend_result(Warp& warp, const Instruction& instruction, Mask mask) {
    Row* result = warp.operand(instruction, 0);
    for (int lane : Lanes{mask}) result[1].lane[lane] = Signed ? S32::get(result, lane) >> 31 : 0;
}

void decode_to_integer(Decoder& d, Type to, Type from, bool flush) {
    bool saturate = d.take("sat");
    if (from.is_float()) d.operation.rounding = d.take_one({"rni", "rzi", "rmi", "rpi"});
    d.with_integer<8>(to, [&]<class To>(To) {
        using T = typename To::Value;
        if (from.is_float())
            return d.with_scalar_float(from, flush, [&]<class From>(From) {
                d.lanewise<To, From>([](auto a) { return round_to_integer<T, From>(a); });
            });
        d.with_integer<8>(from, [&]<class From>(From) {
            if (saturate) d.lanewise<To, From>([](auto a) { return saturate_integer<T>(a); });
            else d.lanewise<To, From>([](auto a) { return T(a); });
        });
    });
    if (d.operation.wide_result && to.bits < 64)
        d.operation.epilogue = to.is_signed() ? extend_result<true> : extend_result<false>;
}

void decode_to_float(Decoder& d, Type to, Type from, bool flush) {
    int integral = to == from ? d.take_any({"rni", "rzi", "rmi", "rpi"}) : -1;
    d.operation.rounding =
        integral >= 0 ? integral : std::max(d.take_any({"rn", "rz", "rm", "rp"}), 0);
    d.with_scalar_float(to, flush, [&]<class To>(To) {
        auto convert = [&]<class From>(From) {
            d.lanewise<To, From>([](auto a) { return typename To::Value(a); });
        };
        if (integral >= 0) d.lanewise<To, To>([](auto a) { return std::nearbyint(a); });
        else if (from.is_float()) d.with_scalar_float(from, flush, convert);
        else d.with_integer<8>(from, convert);
    });
    take_clamp(d, to);
}

template <class Half>
struct PackPair {
    uint32_t operator()(float high, float low) const {
        return Half::narrow(high) << 16 | Half::narrow(low);
    }
};

}  // namespace

bool decode_conversion(Decoder& d) {
    if (d.name != "cvt") return false;
    constexpr Type kSingle{Kind::ieee, 32};
    Type to = d.take_type(), from = d.take_type();
    if ((to.kind == Kind::brain && from != kSingle) || (from.kind == Kind::brain && to != kSingle))
        d.require_architecture(90);
    if (to.pair) {
        d.require(from == kSingle);
        d.require_architecture(80);
        d.operation.rounding = d.take_one({"rn", "rz"});
        if (to.kind == Kind::brain) d.lanewise<U32, F32, F32>(PackPair<BF16>{});
        else d.lanewise<U32, F32, F32>(PackPair<F16>{});
        take_clamp(d, to);
    } else if (to.kind == Kind::tensor) {
        d.require(from == kSingle && d.take("rna"));
        d.lanewise<U32, U32>([](uint32_t bits) {
            return (bits & 0x7FFFFFFF) > 0x7F800000 ? 0x7FFFE000 : (bits + 0x1000) & ~0x1FFFu;
        });
    } else if (to.is_float()) {
        decode_to_float(d, to, from, d.take("ftz"));
    } else {
        decode_to_integer(d, to, from, d.take("ftz"));
    }
    return true;
}
