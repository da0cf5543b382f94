// Tensor-core instructions. All 32 lanes take part. In every fragment, lane 4g + t holds part of
// row g (of column g, for B).
#include "decoder.h"
#include "shared_memory.h"
#include "traffic.h"

namespace {

struct TF32 {
    static float widen(uint32_t bits) { return std::bit_cast<float>(bits & ~0x1FFFu); }
};

// One register of a fragment, as 8 rows of 4 or 8 elements.
template <class Element, int Width>
void unpack_tile(const Row& fragment, float* tile) {
    for (int lane = 0; lane < kLanes; ++lane) {
        if constexpr (Width == 4) {
            tile[lane] = Element::widen(fragment.lane[lane]);
        } else {
            tile[2 * lane] = Element::widen(fragment.lane[lane]);
            tile[2 * lane + 1] = Element::widen(fragment.lane[lane] >> 16);
        }
    }
}

// D = A B + C for m16n8, with float32 accumulators and k = Steps * Width.
template <class Element, int Steps>
void multiply(Warp& warp, const Instruction& instruction, Mask) {
    constexpr int kWidth = std::is_same_v<Element, TF32> ? 4 : 8;
    constexpr int kA = 4, kB = kA + 2 * Steps, kC = kB + Steps;
    using Columns = float __attribute__((vector_size(8 * sizeof(float))));
    Columns sums[16] = {};
    for (int step = 0; step < Steps; ++step) {
        float a[16 * kWidth], b[8 * kWidth];
        unpack_tile<Element, kWidth>(*warp.operand(instruction, kA + 2 * step), a);
        unpack_tile<Element, kWidth>(*warp.operand(instruction, kA + 2 * step + 1), a + 8 * kWidth);
        unpack_tile<Element, kWidth>(*warp.operand(instruction, kB + step), b);
        for (int k = 0; k < kWidth; ++k) {
            auto at = [&](int column) { return b[column * kWidth + k]; };
            Columns b_row = {at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7)};
#pragma GCC unroll 16
            for (int row = 0; row < 16; ++row) sums[row] += a[row * kWidth + k] * b_row;
        }
    }
    float flat[2][2 * kLanes];
    std::memcpy(flat, sums, sizeof flat);
    Row results[4];
    for (int half = 0; half < 2; ++half) {
        const Row* even = warp.operand(instruction, kC + 2 * half);
        const Row* odd = warp.operand(instruction, kC + 2 * half + 1);
        for (int lane = 0; lane < kLanes; ++lane) {
            F32::put(&results[2 * half], lane, flat[half][2 * lane] + F32::get(even, lane));
            F32::put(&results[2 * half + 1], lane, flat[half][2 * lane + 1] + F32::get(odd, lane));
        }
    }
    for (int result = 0; result < 4; ++result) *warp.operand(instruction, result) = results[result];
    ++warp.launch->counters.mma;
}

// An 8x8 matrix of 16-bit elements in row order is exactly one register row.
Row transposed(const Row& matrix) {
    uint16_t before[8][8], after[8][8];
    std::memcpy(before, &matrix, sizeof matrix);
    for (int row = 0; row < 8; ++row)
        for (int column = 0; column < 8; ++column) after[row][column] = before[column][row];
    return std::bit_cast<Row>(after);
}

// ldmatrix and stmatrix: lane 8j + r gives the address of row r of matrix j.
template <bool Store>
void move_matrices(Warp& warp, const Instruction& instruction, Mask) {
    constexpr int kRowBytes = 16;
    const Operation& operation = instruction.operation;
    int count = operation.operands - 1;
    bool transpose = operation.variant;
    const Row* base = warp.operand(instruction, Store ? 0 : count);
    uint64_t addresses[kLanes];
    Row matrices[4];
    for (int index = 0; Store && index < count; ++index) {
        const Row& source = *warp.operand(instruction, 1 + index);
        matrices[index] = transpose ? transposed(source) : source;
    }
    for (int lane = 0; lane < 8 * count; ++lane) {
        uint32_t address = addresses[lane] = uint32_t(base->lane[lane] + instruction.offset[0]);
        if (operation.space == Space::generic && base[1].lane[lane] != kSharedWindow >> 32)
            fail(lane, "out-of-bounds access: a matrix row must be in shared memory");
        if (address % kRowBytes)
            fail(lane, "misaligned access: a matrix row at an address that is %u modulo 16",
                 address % kRowBytes);
        uint8_t* row = reinterpret_cast<uint8_t*>(matrices) + lane * kRowBytes;
        int thread = warp.index * kLanes + lane;
        if (Store) {
            warp.shared->write(address, kRowBytes, row, Access::plain, thread);
        } else {
            warp.shared->read<kRowBytes>(address, Access::plain, thread, true);
            std::memcpy(row, warp.shared->bytes(address), kRowBytes);
        }
    }
    for (int index = 0; !Store && index < count; ++index)
        *warp.operand(instruction, index) =
            transpose ? transposed(matrices[index]) : matrices[index];
    if (warp.measuring())
        count_shared_request(warp.launch->counters, addresses, kAllLanes >> (kLanes - 8 * count),
                             kRowBytes);
}

void transpose_register(Warp& warp, const Instruction& instruction, Mask) {
    *warp.operand(instruction, 0) = transposed(*warp.operand(instruction, 1));
}

void decode_mma(Decoder& d) {
    constexpr Type kSingle{Kind::ieee, 32}, kHalf{Kind::ieee, 16}, kBrain{Kind::brain, 16};
    d.take_all({"row", "col"});
    int depth = 4 << d.take_one({"m16n8k4", "m16n8k8", "m16n8k16"});
    Type result = d.take_type(), a = d.take_type(), b = d.take_type(), addend = d.take_type();
    d.require(result == kSingle && addend == kSingle && a == b);
    if (depth == 16) d.require_architecture(80);
    auto choose = [&]<class Element>(Element, int steps) {
        d.require(steps == 1 || steps == 2);
        d.use(steps == 1 ? multiply<Element, 1> : multiply<Element, 2>, 8 + 3 * steps);
    };
    if (a == kHalf) choose(F16{}, depth / 8);
    if (a == kBrain) choose(BF16{}, depth / 8);
    if (a.kind == Kind::tensor) choose(TF32{}, depth / 4);
    d.require(d.operation.run);
}

}  // namespace

bool decode_matrix(Decoder& d) {
    if (d.name == "mma") {
        decode_mma(d);
    } else if (d.name == "ldmatrix" || d.name == "stmatrix") {
        bool store = d.name == "stmatrix";
        if (store) d.require_architecture(90);
        d.take_all({"m8n8", "b16"});
        if (d.take_any({"shared", "shared::cta"}) >= 0) d.operation.space = Space::shared;
        d.operation.variant = d.take("trans");
        d.use(store ? move_matrices<true> : move_matrices<false>,
              1 + (1 << d.take_one({"x1", "x2", "x4"})));
    } else if (d.name == "movmatrix") {
        d.take_all({"m8n8", "trans", "b16"});
        d.use(transpose_register, 2);
    } else {
        return false;
    }
    d.take_all({"sync", "aligned"});
    d.operation.flow = Flow::aligned;
    return true;
}
