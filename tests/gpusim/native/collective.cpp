// Exchanges within a warp. The scheduler has already gathered the lanes that the last operand
// names, and `mask` may hold several such groups.
#include "decoder.h"

namespace {

// What a shuffle gets from a lane outside its group: a NaN as f32, f64 (high word) and halves.
constexpr uint32_t kUndefined = 0x7FFF7FFF;

Mask group_of(const Warp& warp, const Instruction& instruction, Mask mask, int lane) {
    return mask & warp.operand(instruction, instruction.operation.operands - 1)->lane[lane];
}

enum Shuffle { kShuffleUp, kShuffleDown, kButterfly, kIndexed };

template <Shuffle Mode>
void shuffle(Warp& warp, const Instruction& instruction, Mask mask) {
    int results = instruction.operation.results;
    const Row* values = warp.operand(instruction, results);
    const Row* selectors = warp.operand(instruction, results + 1);
    const Row* limits = warp.operand(instruction, results + 2);
    Row received, in_range;
    for (int lane = 0; lane < kLanes; ++lane) {
        int selector = selectors->lane[lane] & 31, segment = limits->lane[lane] >> 8 & 31;
        int limit = (lane & segment) | (limits->lane[lane] & 31 & ~segment);
        int source = Mode == kShuffleUp     ? lane - selector
                     : Mode == kShuffleDown ? lane + selector
                     : Mode == kButterfly   ? lane ^ selector
                                            : (lane & segment) | (selector & ~segment);
        in_range.lane[lane] = Mode == kShuffleUp ? source >= limit : source <= limit;
        if (!in_range.lane[lane]) source = lane;
        bool member = group_of(warp, instruction, mask, lane) >> source & 1;
        received.lane[lane] = member ? values->lane[source] : kUndefined;
    }
    assign(*warp.operand(instruction, 0), received, mask);
    if (results == 2) assign(*warp.operand(instruction, 1), in_range, mask);
}

enum Vote { kAll, kAny, kUniform, kBallot };

void vote(Warp& warp, const Instruction& instruction, Mask mask) {
    Mask ayes = nonzero_lanes(*warp.operand(instruction, 1));
    for (int lane : Lanes{mask}) {
        Mask group = group_of(warp, instruction, mask, lane), ballot = ayes & group;
        uint32_t outcomes[] = {ballot == group, ballot != 0, ballot == group || !ballot, ballot};
        warp.operand(instruction, 0)->lane[lane] = outcomes[instruction.operation.variant];
    }
}

template <class F>
void match(Warp& warp, const Instruction& instruction, Mask mask) {
    const Operation& operation = instruction.operation;
    const Row* values = warp.operand(instruction, operation.results);
    Row equal{};
    for (int lane : Lanes{mask}) {
        Mask group = group_of(warp, instruction, mask, lane);
        for (int other : Lanes{group})
            equal.lane[lane] |= Mask{F::get(values, lane) == F::get(values, other)} << other;
        if (operation.variant == kAll && equal.lane[lane] != group) equal.lane[lane] = 0;
    }
    for (int result = 0; result < operation.results; ++result)
        assign(*warp.operand(instruction, result), equal, mask);
}

template <class F>
void reduce(Warp& warp, const Instruction& instruction, Mask mask) {
    using T = typename F::Value;
    const Row* values = warp.operand(instruction, 1);
    for (Mask rest = mask; rest;) {
        int first = *Lanes{rest};
        Mask group = group_of(warp, instruction, rest, first);
        T total = F::get(values, first);
        for (int lane : Lanes{group & ~(Mask{1} << first)}) {
            T value = F::get(values, lane);
            T outcomes[] = {total + value, std::min(total, value), std::max(total, value),
                            total & value, total | value,          total ^ value};
            total = outcomes[instruction.operation.variant];
        }
        fill(*warp.operand(instruction, 0), total, group);
        rest &= ~group;
    }
}

// The results are the chosen lane's number, and whether this lane is it.
void elect(Warp& warp, const Instruction& instruction, Mask mask) {
    for (int lane : Lanes{mask}) {
        int chosen = *Lanes{group_of(warp, instruction, mask, lane)};
        warp.operand(instruction, 0)->lane[lane] = chosen;
        warp.operand(instruction, 1)->lane[lane] = lane == chosen;
    }
}

void active_mask(Warp& warp, const Instruction& instruction, Mask mask) {
    fill(*warp.operand(instruction, 0), mask, mask);
}

}  // namespace

bool decode_collective(Decoder& d) {
    int results = d.operation.results;
    if (d.name == "activemask") {
        d.take_all({"b32"});
        d.use(active_mask, 1);
        return true;
    }
    if (d.name == "shfl") {
        constexpr Handler kShuffles[] = {shuffle<kShuffleUp>, shuffle<kShuffleDown>,
                                         shuffle<kButterfly>, shuffle<kIndexed>};
        d.take_all({"b32"});
        d.use(kShuffles[d.take_one({"up", "down", "bfly", "idx"})], results + 4);
    } else if (d.name == "vote") {
        d.operation.variant = d.take_one({"all", "any", "uni", "ballot"});
        d.take_all({d.operation.variant == kBallot ? "b32" : "pred"});
        d.use(vote, 3);
    } else if (d.name == "match") {
        d.operation.variant = d.take_one({"all", "any"});
        d.use(d.take_one({"b32", "b64"}) ? match<U64> : match<U32>, results + 2);
    } else if (d.name == "redux") {
        d.require_architecture(80);
        d.operation.variant = d.take_one({"add", "min", "max", "and", "or", "xor"});
        d.use(d.take_one({"s32", "u32", "b32"}) == 0 ? reduce<S32> : reduce<U32>, 3);
    } else if (d.name == "elect") {
        d.require_architecture(90);
        d.use(elect, 3);
    } else {
        return false;
    }
    d.take_all({"sync"});
    d.operation.flow = Flow::warp_collective;
    return true;
}
