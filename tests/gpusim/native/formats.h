// How each PTX type lies in register rows. A format has a `Value` to compute with, `get` and `put`.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

#include "machine.h"

// Narrow integers are extended to 32 bits when written and truncated when read.
template <class T>
struct Integer {
    using Value = T;
    static constexpr int rows = sizeof(T) == 8 ? 2 : 1;
    static T get(const Row* row, int lane) {
        if constexpr (rows == 2) return T(uint64_t{row[1].lane[lane]} << 32 | row[0].lane[lane]);
        return T(row->lane[lane]);
    }
    static void put(Row* row, int lane, T value) {
        row[0].lane[lane] = uint32_t(value);
        if constexpr (rows == 2) row[1].lane[lane] = uint32_t(uint64_t(value) >> 32);
    }
};
using U16 = Integer<uint16_t>;
using U32 = Integer<uint32_t>;
using S32 = Integer<int32_t>;
using U64 = Integer<uint64_t>;

// Any value but zero is true.
struct Predicate {
    using Value = uint32_t;
    static constexpr int rows = 1;
    static Value get(const Row* row, int lane) { return row->lane[lane] != 0; }
    static void put(Row* row, int lane, Value value) { row->lane[lane] = value & 1; }
};

template <bool FlushSubnormals>
struct Single {
    using Value = float;
    static constexpr int rows = 1;
    static uint32_t flush(uint32_t bits) {
        return FlushSubnormals && (bits & 0x7F800000) == 0 ? bits & 0x80000000 : bits;
    }
    static float get(const Row* row, int lane) {
        return std::bit_cast<float>(flush(row->lane[lane]));
    }
    // The device's only NaN result is 0x7FFFFFFF, whatever the host's is.
    static void put(Row* row, int lane, float value) {
        row->lane[lane] = value != value ? 0x7FFFFFFF : flush(std::bit_cast<uint32_t>(value));
    }
};
using F32 = Single<false>;
using F32Flushed = Single<true>;

struct F64 {
    using Value = double;
    static constexpr int rows = 2;
    static double get(const Row* row, int lane) {
        return std::bit_cast<double>(U64::get(row, lane));
    }
    static void put(Row* row, int lane, double value) {
        U64::put(row, lane, std::bit_cast<uint64_t>(value));
    }
};

constexpr double power_of_two(int64_t exponent) {
    return std::bit_cast<double>(uint64_t(exponent + 1023) << 52);
}

// A 16-bit float. It is computed with as a double, so that results are rounded once.
template <int Mantissa>
struct Short {
    using Value = double;
    static constexpr int rows = 1;
    static constexpr int bias = (1 << (14 - Mantissa)) - 1;
    static constexpr uint32_t infinity = 0x7FFF >> Mantissa << Mantissa;

    static float widen(uint32_t bits) {
        if constexpr (Mantissa == 7) return std::bit_cast<float>(bits << 16);
        uint32_t magnitude = bits & 0x7FFF;
        uint32_t normal = (magnitude << 13) + (magnitude >= infinity ? 224u << 23 : 112u << 23);
        uint32_t subnormal = std::bit_cast<uint32_t>(float(int32_t(magnitude)) * 0x1p-24f);
        uint32_t is_subnormal = -uint32_t{magnitude < 0x400};
        return std::bit_cast<float>((subnormal & is_subnormal) | (normal & ~is_subnormal) |
                                    (bits & 0x8000) << 16);
    }

    // The host's own arithmetic rounds and overflows here, so its rounding mode applies.
    static uint32_t narrow(double value) {
        uint64_t bits = std::bit_cast<uint64_t>(value);
        int64_t exponent = std::clamp<int64_t>((bits >> 52 & 0x7FF) - 1023, 1 - bias, bias + 1);
        double shifter = std::copysign(power_of_two(exponent + 52 - Mantissa), value);
        double rounded = (value + shifter) - shifter;
        double size = std::fabs(rounded * power_of_two(1023 - bias)) * power_of_two(bias - 1023);
        // Adding the least normal number gives a subnormal the layout of a normal one.
        bool subnormal = size < power_of_two(1 - bias);
        double shifted = size + (subnormal ? power_of_two(1 - bias) : 0.0);
        uint64_t magnitude = (std::bit_cast<uint64_t>(shifted) >> (52 - Mantissa)) -
                             (uint64_t(1023 - bias + subnormal) << Mantissa);
        magnitude = std::min<uint64_t>(magnitude, infinity);
        return value != value ? 0x7FFF : uint32_t(magnitude | (bits >> 63 << 15));
    }

    static double get(const Row* row, int lane) { return widen(row->lane[lane]); }
    static void put(Row* row, int lane, double value) { row->lane[lane] = narrow(value); }
};
using F16 = Short<10>;
using BF16 = Short<7>;

// Two 16-bit floats in one register, the first in the low half.
template <class Element>
struct Pair {
    using Half = Element;
    using Value = double;
    static constexpr int rows = 1;
};

template <class Format>
constexpr bool is_pair = requires { typename Format::Half; };

// Applies `Function` to every lane. Inactive lanes hold junk and are computed too, so that the
// loop vectorises: functions must not trap on any input.
template <class Function, class Result, class... Sources>
void map_lanes(Warp& warp, const Instruction& instruction, Mask mask) {
    Row result[Result::rows];
    [&]<size_t... I>(std::index_sequence<I...>) {
        const Row* sources[] = {warp.operand(instruction, I + 1)...};
        for (int lane = 0; lane < kLanes; ++lane) {
            if constexpr (is_pair<Result>) {
                using Half = typename Result::Half;
                auto half = [&](int shift) {
                    return Half::narrow(
                        Function{}(double{Half::widen(sources[I]->lane[lane] >> shift)}...));
                };
                result->lane[lane] = half(0) | half(16) << 16;
            } else {
                Result::put(result, lane, Function{}(Sources::get(sources[I], lane)...));
            }
        }
    }(std::index_sequence_for<Sources...>{});
    for (int row = 0; row < Result::rows; ++row)
        assign(warp.operand(instruction, 0)[row], result[row], mask);
}
