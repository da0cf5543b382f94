// Products by a warpgroup: D (64 x N) += A (64 x 16) B (16 x N). Each warp computes its 16 rows.
//
// The sums are there at once, but their registers count as in use until a wait_group.
#include "decoder.h"
#include "hopper.h"
#include "shared_memory.h"

namespace {

constexpr int kDepth = 16, kWarpRows = 16, kMostColumns = 256;

using Floats = float __attribute__((vector_size(32)));
using Indices = int32_t __attribute__((vector_size(32)));

// Eight rows of A or eight columns of B, at each k.
using Strip = Floats[kDepth];

Products& products_of(Warp& warp) { return warp.hopper->warps[warp.index].products; }
uint32_t agent_of(const Warp& warp) { return Clock::kMostWarps + warp.index; }
uint32_t finished_groups(Warp& warp) {
    return warp.hopper->ordering.clock(warp.index).seen[agent_of(warp)];
}

// Where an operand lies in shared memory. `mn` is the row of A or the column of B.
class Layout {
public:
    Layout(uint64_t descriptor, bool mn_major) : mn_major(mn_major) {
        constexpr uint32_t kWidths[] = {16, 128, 64, 32};
        auto field = [&](int bit) { return uint32_t(descriptor >> bit & 0x3FFF) * 16; };
        start_ = field(0), leading_ = field(16), stride_ = field(32);
        width_ = kWidths[descriptor >> 62];
        if (width_ > 16 && descriptor >> 49 & 7)
            fail(0, "unknown instruction: a matrix descriptor with a base offset");
    }

    // Of a chunk of eight elements, which run along `mn` or along `k`.
    uint32_t address(uint32_t mn, uint32_t k) const {
        if (width_ == 16)
            return start_ + mn / 8 * stride_ + k / 8 * leading_ + (mn_major ? k : mn) % 8 * 16;
        uint32_t panel = 2 * mn >> std::countr_zero(width_), within = 2 * mn & (width_ - 1);
        uint32_t offset = mn_major ? panel * leading_ + within + k / 8 * stride_ + k % 8 * width_
                                   : mn / 8 * stride_ + mn % 8 * width_ + 2 * k;
        return swizzled(start_ + offset, width_);
    }

    const bool mn_major;

private:
    uint32_t start_, leading_, stride_, width_;
};

template <class Element>
void read_strip(Warp& warp, const Layout& layout, int first, Strip& strip) {
    Epoch epoch{agent_of(warp), products_of(warp).committed + 1};
    auto chunk = [&](int mn, int k) {
        return warp.shared->read_async(layout.address(mn, k), epoch, warp.index * kLanes);
    };
    uint16_t bits[kDepth][8];
    for (int k = 0; layout.mn_major && k < kDepth; ++k) std::memcpy(bits[k], chunk(first, k), 16);
    for (int mn = 0; !layout.mn_major && mn < 8; ++mn)
        for (int k = 0; k < kDepth; k += 8) {
            const uint8_t* along_k = chunk(first + mn, k);
            for (int i = 0; i < 8; ++i) std::memcpy(&bits[k + i][mn], along_k + 2 * i, 2);
        }
    for (int k = 0; k < kDepth; ++k)
        for (int mn = 0; mn < 8; ++mn) strip[k][mn] = Element::widen(bits[k][mn]);
}

// Lane 4g + t of register r holds row g + 8 (r % 2), at k = 8 (r / 2) + 2t and the next.
template <class Element>
void unpack_strips(Warp& warp, const uint32_t* registers, Strip (&strips)[2]) {
    for (int r = 0; r < 4; ++r)
        for (int lane = 0; lane < kLanes; ++lane)
            for (int half = 0; half < 2; ++half)
                strips[r % 2][r / 2 * 8 + lane % 4 * 2 + half][lane / 4] =
                    Element::widen(warp.registers[registers[r]].lane[lane] >> 16 * half);
}

// `shape` is as in Products::Register.
void take_registers(Warp& warp, std::span<const uint32_t> rows, uint8_t shape) {
    Products& products = products_of(warp);
    uint32_t finished = finished_groups(warp);
    for (uint32_t row : rows) {
        Products::Register& used = products.registers[row];
        if (products.fences < std::max(used.fence, 1u))
            fail(0, "no wgmma.fence since a register of this wgmma was written");
        if (used.group > finished && used.shape != shape)
            fail(0, "early use of a register that a running wgmma has in another shape or role");
        used.group = products.committed + 1, used.shape = shape;
    }
}

// Lane 4g + t of sum 4j + 2h + e holds row g + 8h of column 8j + 2t + e. Vector v is eight lanes.
template <class Element, bool RegisterA>
void multiply(Warp& warp, const Instruction& instruction, Mask) {
    const int strips = instruction.operation.variant;
    const uint32_t *sums = instruction.all_operands(), *left = sums + 4 * strips;
    const uint32_t* right = left + (RegisterA ? 4 : 1);
    enum { kAdds = 1, kSignOfA, kSignOfB, kMajorOfA, kMajorOfB = kMajorOfA + !RegisterA };
    auto setting = [&](int which) { return warp.uniform_value<int32_t>(right[which]); };
    uint64_t a_descriptor = RegisterA ? 0 : warp.uniform_value<uint64_t>(*left);
    uint64_t b_descriptor = warp.uniform_value<uint64_t>(*right);
    warp.hopper->join_warpgroup(warp, instruction, a_descriptor, b_descriptor);
    take_registers(warp, {sums, left}, strips);

    Strip a[2];
    if (RegisterA) {
        take_registers(warp, {left, right}, 0);
        unpack_strips<Element>(warp, left, a);
    } else {
        Layout layout(a_descriptor, setting(kMajorOfA));
        for (int h = 0; h < 2; ++h)
            read_strip<Element>(warp, layout, warp.index % 4 * kWarpRows + 8 * h, a[h]);
    }
    Floats a_by_lane[kDepth][2][4];
    float sign = setting(kSignOfA) * setting(kSignOfB);
    for (int k = 0; k < kDepth; ++k)
        for (int h = 0; h < 2; ++h)
            for (int v = 0; v < 4; ++v)
                a_by_lane[k][h][v] =
                    sign * __builtin_shuffle(a[h][k], Indices{0, 0, 0, 0, 1, 1, 1, 1} + 2 * v);

    Layout layout(b_descriptor, setting(kMajorOfB));
    bool adds = setting(kAdds);
    for (int j = 0; j < strips; ++j) {
        Strip b;
        read_strip<Element>(warp, layout, 8 * j, b);
        for (int e = 0; e < 2; ++e) {
            Floats product[8] = {};
            for (int k = 0; k < kDepth; ++k) {
                Floats b_by_lane = __builtin_shuffle(b[k], Indices{0, 2, 4, 6, 0, 2, 4, 6} + e);
#pragma GCC unroll 8
                for (int i = 0; i < 8; ++i) product[i] += a_by_lane[k][i / 4][i % 4] * b_by_lane;
            }
            auto by_lane = std::bit_cast<std::array<std::array<float, kLanes>, 2>>(product);
            for (int h = 0; h < 2; ++h) {
                Row* sum = warp.registers + sums[4 * j + 2 * h + e];
                if (!adds) *sum = {};
                for (int lane = 0; lane < kLanes; ++lane)
                    F32::put(sum, lane, F32::get(sum, lane) + by_lane[h][lane]);
            }
        }
    }
    warp.launch->counters.mma += strips;
    ++warp.launch->counters.wgmma;
}

void fence(Warp& warp, const Instruction& instruction, Mask) {
    warp.hopper->join_warpgroup(warp, instruction);
    ++products_of(warp).fences;
}

void commit(Warp& warp, const Instruction& instruction, Mask) {
    warp.hopper->join_warpgroup(warp, instruction);
    ++products_of(warp).committed;
}

void wait(Warp& warp, const Instruction& instruction, Mask) {
    warp.hopper->join_warpgroup(warp, instruction);
    uint32_t committed = products_of(warp).committed, left = warp.value(instruction, 0, 0);
    warp.hopper->ordering.clock(warp.index).cover(awaited_group(agent_of(warp), committed, left));
}

void decode_product(Decoder& d) {
    d.take_all({"mma_async", "f32"});
    int columns = 8;
    for (; !d.take("m64n" + std::to_string(columns) + "k16"); columns += 8)
        d.require(columns < kMostColumns);
    Type type = d.take_type();
    d.require(type == d.take_type() && type.bits == 16 && type.is_float());
    d.operation.variant = columns / 8;
    d.operation.register_use = RegisterUse::wgmma;
    size_t sums = columns / 2;
    bool brain = type.kind == Kind::brain;
    if (d.signature.size() == sums + 7)
        d.use(brain ? multiply<BF16, false> : multiply<F16, false>, sums + 7);
    else d.use(brain ? multiply<BF16, true> : multiply<F16, true>, sums + 9);
}

}  // namespace

void check_use_of_registers(Warp& warp, const Instruction& instruction) {
    const Operation& operation = instruction.operation;
    if (operation.register_use == RegisterUse::wgmma) return;
    Products& products = products_of(warp);
    uint32_t finished = finished_groups(warp);
    auto at = [&](int position) -> auto& {
        return products.registers[instruction.operand[position]];
    };
    // Compilers rename registers with mov, even while they are in use, and ptxas undoes that.
    if (operation.register_use == RegisterUse::copy &&
        (at(0).group <= finished || at(1).group > finished)) {
        at(0) = at(1);
        return;
    }
    for (int position = 0; position < operation.operands; ++position) {
        Products::Register& used = at(position);
        bool is_written = position < operation.results;
        if (used.group > finished && (used.shape || is_written))
            fail(0, "early use of a wgmma's %s, before its wgmma.wait_group",
                 used.shape ? "accumulator" : "A register");
        if (is_written) used.fence = products.fences + 1;
    }
}

bool decode_wgmma(Decoder& d) {
    if (d.name != "wgmma") return false;
    d.require_hopper();
    d.allow_no_later_architecture();
    d.take_all({"sync", "aligned"});
    d.operation.flow = Flow::aligned;
    if (d.take("fence")) d.use(fence, 0);
    else if (d.take("commit_group")) d.use(commit, 0);
    else if (d.take("wait_group")) d.use(wait, 1);
    else decode_product(d);
    return true;
}
