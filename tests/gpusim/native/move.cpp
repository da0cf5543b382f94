// Instructions that move bits between registers: mov, selp and the address conversions.
#include "decoder.h"

namespace {

template <class Whole>
void pack(Warp& warp, const Instruction& instruction, Mask mask) {
    int parts = instruction.operation.operands - 1, width = instruction.operation.variant;
    typename Whole::Value whole[kLanes] = {};
    for (int part = 0; part < parts; ++part) {
        const Row* source = warp.operand(instruction, 1 + part);
        for (int lane = 0; lane < kLanes; ++lane)
            whole[lane] |= typename Whole::Value(source->lane[lane] & ~0u >> (32 - width))
                           << part * width;
    }
    Row result[Whole::rows];
    for (int lane = 0; lane < kLanes; ++lane) Whole::put(result, lane, whole[lane]);
    for (int row = 0; row < Whole::rows; ++row)
        assign(warp.operand(instruction, 0)[row], result[row], mask);
}

void unpack(Warp& warp, const Instruction& instruction, Mask mask) {
    int parts = instruction.operation.results, width = instruction.operation.variant;
    const Row* whole = warp.operand(instruction, parts);
    for (int part = 0; part < parts; ++part) {
        Row result = whole[part * width / 32];
        for (uint32_t& lane : result.lane) lane >>= part * width % 32;
        assign(*warp.operand(instruction, part), result, mask);
    }
}

template <int Rows>
void copy(Warp& warp, const Instruction& instruction, Mask mask) {
    for (int row = 0; row < Rows; ++row)
        assign(warp.operand(instruction, 0)[row], warp.operand(instruction, 1)[row], mask);
}

void decode_mov(Decoder& d) {
    Type type = d.take_type();
    int operands = d.operation.operands;
    if (d.signature == "rr") d.operation.register_use = RegisterUse::copy;
    if (operands == 2) return d.use(type.bits == 64 ? copy<2> : copy<1>, 2);
    d.require((operands == 3 || operands == 5) && type.bits >= 8 * (operands - 1));
    d.operation.variant = type.bits / (operands - 1);
    d.use(d.operation.results > 1 ? unpack : type.bits == 64 ? pack<U64> : pack<U32>, operands);
}

template <uint64_t Window>
void decode_window(Decoder& d) {
    if (d.name == "isspacep")
        return d.lanewise<Predicate, U64>([](uint64_t a) { return a >> 60 == Window >> 60; });
    d.take_all({"u64"});
    // Global addresses are generic addresses already.
    if (bool to_space = d.take("to"); Window == kGlobalWindow) d.use(copy<2>, 2);
    else if (to_space) d.lanewise<U64, U64>([](uint64_t a) { return a - Window; });
    else d.lanewise<U64, U64>([](uint64_t a) { return a + Window; });
}

}  // namespace

bool decode_move(Decoder& d) {
    if (d.name == "mov") {
        decode_mov(d);
    } else if (d.name == "selp") {
        auto select = [](auto a, auto b, uint32_t first) { return first ? a : b; };
        if (d.take_type().bits == 64) d.lanewise<U64, U64, U64, Predicate>(select);
        else d.lanewise<U32, U32, U32, Predicate>(select);
    } else if (d.name == "cvta" || d.name == "isspacep") {
        if (d.take_any({"shared", "shared::cta"}) >= 0) decode_window<kSharedWindow>(d);
        else if (d.take("local")) decode_window<kLocalWindow>(d);
        else if (d.take("param")) decode_window<kParamWindow>(d);
        else if (d.take_any({"global", "const"}) >= 0) decode_window<kGlobalWindow>(d);
    } else {
        return false;
    }
    return true;
}
