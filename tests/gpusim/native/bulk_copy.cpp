// Bulk copies (TMA) between global and shared memory, of a box under a tensor map or of a run of
// bytes. A load reports its bytes to an mbarrier, and a store joins its thread's open group.
#include "decoder.h"
#include "global_memory.h"
#include "hopper.h"
#include "shared_memory.h"
#include "tensor_map.h"

namespace {

constexpr uint32_t kChunk = Ordering::kChunk, kSectorBytes = 32, kBoxAlignment = 128;

BulkStores& stores_of(Warp& warp, int lane) { return warp.hopper->warps[warp.index].stores[lane]; }

// One lane's copy. A store has no mbarrier.
template <bool Store>
class Copy {
public:
    Copy(Warp& warp, int lane, uint32_t mbarrier_address) : warp_(warp), lane_(lane) {
        if constexpr (Store) {
            BulkStores& stores = stores_of(warp, lane);
            if (!stores.agent) stores.agent = warp.hopper->ordering.new_agent("a bulk store", lane);
            epoch_ = {stores.agent, stores.committed + 1};
        } else {
            mbarrier_ = &mbarrier_at(warp, mbarrier_address, lane);
            epoch_ = mbarrier_->epoch();
        }
    }

    // Only the first `inside` of the `size` bytes are in global memory. The rest load as zeros.
    void move_row(uint64_t global, uint32_t shared, uint32_t size, uint32_t inside, int width) {
        int thread = warp_.index * kLanes + lane_;
        for (uint32_t at = 0; at < size; at += kChunk) {
            uint8_t chunk[kChunk] = {};
            uint32_t place = swizzled(shared + at, width);
            if (Store) std::memcpy(chunk, warp_.shared->read_async(place, epoch_, thread), kChunk);
            if (at + kChunk <= inside) move<kChunk>(global + at, chunk);
            else
                for (uint32_t byte = at; byte < inside; ++byte)
                    move<1>(global + byte, chunk + byte - at);
            if (!Store) warp_.shared->write_async(place, chunk, epoch_, thread);
        }
        bytes_ += size;
        if (!inside) return;
        global_memory.touch(global, global + inside, Access::plain,
                            Store ? Footprint::kWrite : Footprint::kRead);
        Counters& counters = warp_.launch->counters;
        counters.sectors += (global + inside - 1) / kSectorBytes - global / kSectorBytes + 1;
        counters.bulk_bytes += inside;
    }

    void finish() {
        if (!Store) complete_bytes(warp_, *mbarrier_, bytes_, lane_);
    }

private:
    template <int Size>
    void move(uint64_t global, uint8_t* bytes) {
        if (Store) global_memory.write<Size>(global, bytes, Access::plain, lane_);
        else global_memory.read<Size>(global, bytes, Access::plain, lane_);
    }

    Warp& warp_;
    int lane_;
    MBarrier* mbarrier_ = nullptr;
    Epoch epoch_;
    uint32_t bytes_ = 0;
};

TensorMap map_at(const Launch& launch, uint64_t address, int rank, int lane) {
    uint64_t offset = address - kParamWindow;
    if (offset > launch.parameter_bytes || offset + TensorMap::kBytes > launch.parameter_bytes)
        fail(lane, "tensor map: only a const __grid_constant__ parameter is simulated");
    if (offset % TensorMap::kAlignment) fail(lane, "misaligned access: a tensor map");
    TensorMap map;
    std::memcpy(&map, launch.parameters + offset, sizeof map);
    if (map.magic != TensorMap::kMagic || map.rank != rank)
        fail(lane, "tensor map: this is not one of rank %d", rank);
    if (map.width > 16 && map.box[0] * map.strides[0] != map.width)
        fail(lane, "tensor map: a box that is narrower than its swizzle is not simulated");
    return map;
}

// The operands are [shared], [map, corner...], [mbarrier], or else [map, corner...], [shared].
template <bool Store>
void copy_box(Warp& warp, const Instruction& instruction, Mask mask) {
    const int rank = instruction.operation.variant, map_position = !Store;
    for (int lane : Lanes{mask}) {
        auto value = [&](int position) { return warp.value(instruction, position, lane); };
        uint64_t map_address = U64::get(warp.operand(instruction, map_position), lane);
        TensorMap map = map_at(*warp.launch, map_address, rank, lane);
        uint32_t shared = value(Store ? rank + 1 : 0) + instruction.offset[0];
        int64_t corner[TensorMap::kMostAxes], element = map.strides[0], rows = 1;
        for (int axis = 0; axis < rank; ++axis) {
            corner[axis] = int32_t(value(map_position + 1 + axis));
            if (Store && corner[axis] < 0)
                fail(lane, "out-of-bounds bulk store: it starts at a negative index");
            if (axis) rows *= map.box[axis];
        }
        if (shared % kBoxAlignment || corner[0] * element % kChunk)
            fail(lane, "misaligned access: a box at %u, from column %d", shared, int(corner[0]));
        // Each row has `before` bytes left of the array, and then `inside` bytes within it.
        int64_t size = map.box[0] * element, first = corner[0] * element;
        int64_t before = std::clamp<int64_t>(-first, 0, size);
        int64_t end = std::clamp<int64_t>(map.extents[0] * element - first, before, size);
        int64_t inside = end - before;
        if (Store && inside % kChunk)
            fail(lane, "out-of-bounds bulk store: it writes all 16 bytes in which a row ends");
        Copy<Store> copy(warp, lane, Store ? 0 : value(rank + 2) + instruction.offset[1]);
        for (int64_t row = 0; row < rows; ++row, shared += size) {
            uint64_t global = map.address + first + before;
            bool is_inside = true;
            for (int axis = 1, rest = row; axis < rank; rest /= map.box[axis++]) {
                uint64_t index = corner[axis] + rest % map.box[axis];
                is_inside &= index < map.extents[axis];
                global += index * map.strides[axis];
            }
            copy.move_row(0, shared, before, 0, map.width);
            copy.move_row(global, shared + before, size - before, is_inside * inside, map.width);
        }
        copy.finish();
    }
}

// The operands are [target], [source], the size, and for a load [mbarrier].
template <bool Store>
void copy_run(Warp& warp, const Instruction& instruction, Mask mask) {
    for (int lane : Lanes{mask}) {
        uint32_t shared = warp.value(instruction, Store, lane) + instruction.offset[Store];
        uint64_t global =
            U64::get(warp.operand(instruction, !Store), lane) + instruction.offset[!Store];
        uint32_t size = warp.value(instruction, 2, lane);
        if ((shared | global | size) % kChunk)
            fail(lane, "misaligned access: a bulk copy's addresses and size are multiples of 16");
        Copy<Store> copy(warp, lane, Store ? 0 : warp.value(instruction, 3, lane));
        copy.move_row(global, shared, size, size, kChunk);
        copy.finish();
    }
}

void commit_stores(Warp& warp, const Instruction&, Mask mask) {
    for (int lane : Lanes{mask}) ++stores_of(warp, lane).committed;
}

void wait_for_stores(Warp& warp, const Instruction& instruction, Mask mask) {
    Clock& clock = warp.hopper->ordering.clock(warp.index);
    for (int lane : Lanes{mask})
        if (auto [agent, committed] = stores_of(warp, lane); agent)
            clock.cover(awaited_group(agent, committed, warp.value(instruction, 0, lane)));
}

void fence_proxy(Warp& warp, const Instruction&, Mask) {
    warp.hopper->ordering.fence_proxy(warp.index);
}

void decode_copy(Decoder& d) {
    d.take_all({"global"});
    d.take_one({"shared::cta", "shared::cluster"});
    bool store = d.take_one({"mbarrier::complete_tx::bytes", "bulk_group"});
    int others = !store + d.take("L2::cache_hint");
    if (!d.take("tensor")) return d.use(store ? copy_run<true> : copy_run<false>, 3 + others);
    d.take("tile");
    int rank = d.operation.variant = 1 + d.take_one({"1d", "2d", "3d", "4d", "5d"});
    d.use(store ? copy_box<true> : copy_box<false>, 2 + rank + others);
}

}  // namespace

bool decode_bulk_copy(Decoder& d) {
    if (d.name == "cp" && d.take("bulk")) {
        d.take_all({"async"});
        if (d.take("commit_group")) {
            d.use(commit_stores, 0);
        } else if (d.take("wait_group")) {
            d.take("read");
            d.use(wait_for_stores, 1);
        } else {
            decode_copy(d);
        }
    } else if (d.name == "fence" && d.take("proxy")) {
        d.take_all({"async"});
        bool only_global = d.take_any({"global", "shared::cta", "shared::cluster"}) == 0;
        d.use(only_global ? do_nothing : fence_proxy, 0);
    } else if (d.name == "fence" && d.take("mbarrier_init")) {
        d.take_all({"release", "cluster"});
        d.use(do_nothing, 0);
    } else if (d.name == "prefetch" && d.take("tensormap")) {
        d.take_any({"param", "const"});
        d.use(do_nothing, 1);
    } else {
        return false;
    }
    d.require_hopper();
    return true;
}
