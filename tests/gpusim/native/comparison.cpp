// setp and set. A comparison is the set of outcomes for which it holds.
#include "decoder.h"

namespace {

enum Outcome { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };
enum Combination { kAlone, kAnd, kOr, kXor };

template <class T>
uint32_t holds(T a, T b, uint32_t outcomes) {
    uint32_t outcome = (a < b ? kLess : 0) | (a == b ? kEqual : 0) | (a > b ? kGreater : 0) |
                       ((a != a) | (b != b) ? kUnordered : 0);
    return (outcome & outcomes) != 0;
}

// Fills `truth` with 0 or 1: the comparison, then the other half of a pair or the complement.
template <class F>
void compare(Warp& warp, const Instruction& instruction, Row (&truth)[2]) {
    const Operation& operation = instruction.operation;
    const Row* a = warp.operand(instruction, operation.results);
    const Row* b = warp.operand(instruction, operation.results + 1);
    uint32_t outcomes = operation.variant & 15, combination = operation.variant >> 4;
    for (int lane = 0; lane < kLanes; ++lane) {
        if constexpr (is_pair<F>) {
            for (int half = 0; half < 2; ++half)
                truth[half].lane[lane] =
                    holds(F::Half::widen(a->lane[lane] >> 16 * half),
                          F::Half::widen(b->lane[lane] >> 16 * half), outcomes);
        } else {
            truth[0].lane[lane] = holds(F::get(a, lane), F::get(b, lane), outcomes);
            truth[1].lane[lane] = truth[0].lane[lane] ^ 1;
        }
    }
    if (combination == kAlone) return;
    for (Row& row : truth)
        for (int lane = 0; lane < kLanes; ++lane) {
            uint32_t& value = row.lane[lane];
            uint32_t other =
                Predicate::get(warp.operand(instruction, operation.operands - 1), lane);
            value = combination == kAnd  ? value & other
                    : combination == kOr ? value | other
                                         : value ^ other;
        }
}

template <class F>
void set_predicates(Warp& warp, const Instruction& instruction, Mask mask) {
    Row truth[2];
    compare<F>(warp, instruction, truth);
    for (int result = 0; result < instruction.operation.results; ++result)
        assign(*warp.operand(instruction, result), truth[result], mask);
}

template <class F, uint32_t True>
void set_value(Warp& warp, const Instruction& instruction, Mask mask) {
    Row truth[2];
    compare<F>(warp, instruction, truth);
    for (int lane : Lanes{mask}) {
        uint32_t value = truth[0].lane[lane] * True;
        if constexpr (is_pair<F>) value = (value & 0xFFFF) | truth[1].lane[lane] * True << 16;
        warp.operand(instruction, 0)->lane[lane] = value;
    }
}

template <class F>
Handler set_handler(Type result) {
    if (!result.is_float()) return set_value<F, ~0u>;
    if (result.kind == Kind::brain) return set_value<F, 0x3F80>;
    return result.is_short_float() ? set_value<F, 0x3C00> : set_value<F, 0x3F800000>;
}

}  // namespace

bool decode_comparison(Decoder& d) {
    if (d.name != "setp" && d.name != "set") return false;
    // Both lists are ordered so that a name's position plus one is its set of outcomes.
    int outcomes = 1 + d.take_any({"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ",
                                   "leu", "gtu", "neu", "geu"});
    if (outcomes == 0) outcomes = 1 + d.take_one({"lo", "eq", "ls", "hi", "ne", "hs"});
    int combination = 1 + d.take_any({"and", "or", "xor"});
    d.operation.variant = outcomes | combination << 4;
    d.require(d.operation.results <= (d.name == "setp" ? 2 : 1));
    Type result = d.name == "set" ? d.take_type() : Type{Kind::predicate, 1};
    Type type = d.take_type();
    if (type.kind == Kind::brain) d.require_architecture(90);
    auto choose = [&]<class F>(F) {
        d.use(d.name == "setp" ? set_predicates<F> : set_handler<F>(result),
              d.operation.results + 2 + (combination != kAlone));
    };
    if (type.is_float()) d.with_float(type, !type.is_short_float() && d.take("ftz"), choose);
    else d.with_integer(type, choose);
    return true;
}
