// Integer arithmetic, logic and bit manipulation. Signed overflow wraps (-fwrapv).
#include "decoder.h"

namespace {

template <class T>
constexpr uint32_t kBits = 8 * sizeof(T);

template <class T>
using Unsigned = std::make_unsigned_t<T>;

template <class T, class Signed, class Plain>
using WithSignOf = std::conditional_t<std::is_signed_v<T>, Signed, Plain>;

template <class T>
using Doubled =
    std::conditional_t<sizeof(T) == 2, WithSignOf<T, int32_t, uint32_t>,
                       std::conditional_t<sizeof(T) == 4, WithSignOf<T, int64_t, uint64_t>,
                                          WithSignOf<T, __int128, unsigned __int128>>>;

template <class T>
T high_product(T a, T b) {
    return T(Doubled<T>(a) * b >> kBits<T>);
}

uint64_t low_bits(uint32_t count) {
    return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1;
}

enum CarryVariant { kCarryIn = 1, kCarryOut = 2, kSubtract = 4, kHighProduct = 8 };

// add.cc, addc, sub.cc, subc, mad.cc and madc.
template <class Format>
void carry_chain(Warp& warp, const Instruction& instruction, Mask mask) {
    using T = typename Format::Value;
    int variant = instruction.operation.variant;
    for (int lane : Lanes{mask}) {
        auto source = [&](int position) {
            return Format::get(warp.operand(instruction, position), lane);
        };
        T a = source(1), b = source(2);
        if (instruction.operation.operands == 4) {
            a = variant & kHighProduct ? high_product(a, b) : T(a * b);
            b = source(3);
        }
        unsigned __int128 total = Unsigned<T>(a), addend = Unsigned<T>(b);
        if (variant & kCarryIn) addend += warp.carry >> lane & 1;
        total = variant & kSubtract ? total - addend : total + addend;
        Format::put(warp.operand(instruction, 0), lane, T(total));
        if (variant & kCarryOut)
            warp.carry = (warp.carry & ~(Mask{1} << lane)) | Mask(total >> kBits<T> & 1) << lane;
    }
}

bool decode_carry_chain(Decoder& d) {
    bool carry_in = d.name == "addc" || d.name == "subc" || d.name == "madc";
    if (!carry_in && d.name != "add" && d.name != "sub" && d.name != "mad") return false;
    bool carry_out = d.take("cc");
    if (!carry_in && !carry_out) return false;
    bool multiply = d.name.starts_with("mad");
    d.operation.variant = carry_in * kCarryIn | carry_out * kCarryOut |
                          d.name.starts_with("sub") * kSubtract |
                          (multiply && d.take_one({"lo", "hi"})) * kHighProduct;
    d.with_integer<32>(d.take_type(), [&]<class F>(F) { d.use(carry_chain<F>, 3 + multiply); });
    return true;
}

template <class F>
void decode_product(Decoder& d) {
    using T = typename F::Value;
    bool add = d.name == "mad";
    if (d.take("lo")) {
        if (add) d.lanewise<F, F, F, F>([](T a, T b, T c) { return a * b + c; });
        else d.lanewise<F, F, F>([](T a, T b) { return a * b; });
    } else if (d.take("hi")) {
        if (add) d.lanewise<F, F, F, F>([](T a, T b, T c) { return high_product(a, b) + c; });
        else d.lanewise<F, F, F>([](T a, T b) { return high_product(a, b); });
    } else if constexpr (sizeof(T) < 8) {
        using W = Doubled<T>;
        using Wide = Integer<W>;
        d.take_all({"wide"});
        if (add) d.lanewise<Wide, F, F, Wide>([](T a, T b, W c) { return W(a) * b + c; });
        else d.lanewise<Wide, F, F>([](T a, T b) { return W(a) * b; });
    }
}

// Most addresses come from this. It vectorises better in halves, which is how registers lie.
void add_64_bits(Warp& warp, const Instruction& instruction, Mask mask) {
    const Row *a = warp.operand(instruction, 1), *b = warp.operand(instruction, 2);
    Row sum[2];
    for (int lane = 0; lane < kLanes; ++lane) {
        uint32_t low = sum[0].lane[lane] = a[0].lane[lane] + b[0].lane[lane];
        sum[1].lane[lane] = a[1].lane[lane] + b[1].lane[lane] + (low < a[0].lane[lane]);
    }
    for (int row = 0; row < 2; ++row) assign(warp.operand(instruction, 0)[row], sum[row], mask);
}

template <class F>
void decode_arithmetic(Decoder& d) {
    using T = typename F::Value;
    auto binary = [&](auto function) { d.lanewise<F, F, F>(function); };
    if (d.name == "add" && F::rows == 2) d.use(add_64_bits, 3);
    else if (d.name == "add") binary([](T a, T b) { return a + b; });
    if (d.name == "sub") binary([](T a, T b) { return a - b; });
    if (d.name == "min") binary([](T a, T b) { return a < b ? a : b; });
    if (d.name == "max") binary([](T a, T b) { return a > b ? a : b; });
    if (d.name == "neg") d.lanewise<F, F>([](T a) { return -a; });
    if (d.name == "abs") d.lanewise<F, F>([](T a) { return a > 0 ? a : T(-a); });
    if (d.name == "mul" || d.name == "mad") decode_product<F>(d);
    // PTX leaves division by zero unspecified. It and MIN / -1 must not trap on the host.
    if (d.name == "div")
        binary([](T a, T b) -> T {
            if (b == 0) return ~T{0};
            return std::is_signed_v<T> && b == T(-1) ? -a : a / b;
        });
    if (d.name == "rem")
        binary([](T a, T b) -> T {
            if (b == 0) return ~T{0};
            return std::is_signed_v<T> && b == T(-1) ? 0 : a % b;
        });
    if (d.name == "shl")
        d.lanewise<F, F, U32>([](T a, uint32_t by) { return by < kBits<T> ? T(a << by) : T{0}; });
    if (d.name == "shr")
        d.lanewise<F, F, U32>([](T a, uint32_t by) {
            T shifted = a >> std::min(by, kBits<T> - 1);
            return std::is_signed_v<T> || by < kBits<T> ? shifted : T{0};
        });
}

template <class F>
void decode_logic(Decoder& d) {
    using T = typename F::Value;
    if (d.name == "and") d.lanewise<F, F, F>([](T a, T b) { return a & b; });
    if (d.name == "or") d.lanewise<F, F, F>([](T a, T b) { return a | b; });
    if (d.name == "xor") d.lanewise<F, F, F>([](T a, T b) { return a ^ b; });
    if (d.name == "not") d.lanewise<F, F>([](T a) { return ~a; });
    if (d.name == "cnot") d.lanewise<F, F>([](T a) { return a == 0; });
}

// The position of the highest bit that differs from the sign, or -1.
template <class T>
int highest_bit(T value) {
    if (std::is_signed_v<T> && value >> (kBits<T> - 1)) value = ~value;
    return int(std::bit_width(Unsigned<T>(value))) - 1;
}

template <class F>
void decode_bit_field(Decoder& d) {
    using T = typename F::Value;
    using U = Unsigned<T>;
    if (d.name == "popc") d.lanewise<U32, F>([](T a) { return std::popcount(U(a)); });
    if (d.name == "clz") d.lanewise<U32, F>([](T a) { return std::countl_zero(U(a)); });
    if (d.name == "brev")
        d.lanewise<F, F>([](U a) {
            U reversed = 0;
            for (uint32_t bit = 0; bit < kBits<T>; ++bit) reversed = reversed << 1 | (a >> bit & 1);
            return reversed;
        });
    if (d.name == "bfind" && d.take("shiftamt"))
        d.lanewise<U32, F>([](T a) {
            int position = highest_bit(a);
            return position < 0 ? ~0u : kBits<T> - 1 - position;
        });
    else if (d.name == "bfind") d.lanewise<U32, F>([](T a) { return highest_bit(a); });
    if (d.name == "bfe")
        d.lanewise<F, F, U32, U32>([](U a, uint32_t start, uint32_t length) -> U {
            start &= 0xFF, length &= 0xFF;
            if (length == 0) return 0;
            U kept = start < kBits<T> ? low_bits(std::min(length, kBits<T> - start)) : 0;
            bool sign = std::is_signed_v<T> && a >> std::min(start + length - 1, kBits<T> - 1) & 1;
            return (a >> start % kBits<T> & kept) | (sign ? ~kept : 0);
        });
    if (d.name == "bfi")
        d.lanewise<F, F, F, U32, U32>([](U field, U base, uint32_t start, uint32_t length) -> U {
            start &= 0xFF, length &= 0xFF;
            if (start >= kBits<T>) return base;
            U replaced = low_bits(length) << start;
            return (base & ~replaced) | (field << start & replaced);
        });
}

template <bool Left, bool Clamp>
struct FunnelShift {
    uint32_t operator()(uint32_t low, uint32_t high, uint32_t by) const {
        by = Clamp ? std::min(by, 32u) : by % 32;
        uint64_t both = uint64_t{high} << 32 | low;
        return Left ? both << by >> 32 : both >> by;
    }
};

uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selectors) {
    uint64_t bytes = uint64_t{high} << 32 | low;
    uint32_t result = 0;
    for (int position = 0; position < 4; ++position, selectors >>= 4) {
        uint32_t byte = bytes >> 8 * (selectors & 7) & 0xFF;
        if (selectors & 8) byte = byte & 0x80 ? 0xFF : 0;
        result |= byte << 8 * position;
    }
    return result;
}

uint32_t look_up_bits(uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
    uint32_t result = 0;
    for (int entry = 0; entry < 8; ++entry)
        result |= -(table >> entry & 1) & (entry & 4 ? a : ~a) & (entry & 2 ? b : ~b) &
                  (entry & 1 ? c : ~c);
    return result;
}

// Instructions that exist for 32 bits only.
void decode_word(Decoder& d, Type type) {
    auto ternary = [&](auto function) { d.lanewise<U32, U32, U32, U32>(function); };
    if (d.name == "prmt") ternary([](auto... words) { return permute_bytes(words...); });
    if (d.name == "lop3")
        d.lanewise<U32, U32, U32, U32, U32>([](auto... words) { return look_up_bits(words...); });
    if (d.name == "shf") {
        bool left = d.take_one({"r", "l"}), clamp = d.take_one({"wrap", "clamp"});
        if (left) clamp ? ternary(FunnelShift<true, true>{}) : ternary(FunnelShift<true, false>{});
        else clamp ? ternary(FunnelShift<false, true>{}) : ternary(FunnelShift<false, false>{});
    }
    if (d.name == "mul24" && d.take("lo")) {
        auto product = [](auto a, auto b) { return (a << 8 >> 8) * (b << 8 >> 8); };
        if (type.is_signed()) d.lanewise<S32, S32, S32>(product);
        else d.lanewise<U32, U32, U32>(product);
    }
}

}  // namespace

bool decode_integer(Decoder& d) {
    if (decode_carry_chain(d)) return true;
    Type type = d.take_type();
    if (type.kind == Kind::predicate) {
        decode_logic<Predicate>(d);
    } else {
        d.with_integer(type, [&]<class F>(F) {
            decode_arithmetic<F>(d);
            decode_logic<Integer<Unsigned<typename F::Value>>>(d);
            if constexpr (sizeof(typename F::Value) >= 4) decode_bit_field<F>(d);
        });
        if (type.bits == 32) decode_word(d, type);
    }
    return d.operation.run != nullptr;
}
