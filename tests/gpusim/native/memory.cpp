// Loads, stores, atomics and asynchronous copies.
#include "decoder.h"
#include "global_memory.h"
#include "shared_memory.h"
#include "traffic.h"

namespace {

// The addresses of one warp's access. Generic ones may fall in a different space for each lane.
class Request {
public:
    Request(Warp& warp, Space space, const Row* base, int64_t offset, int size, Mask mask)
        : warp_(warp), size_(size) {
        // Addresses within a window have 32 bits, and may be held in 32-bit registers.
        bool windowed = space == Space::shared || space == Space::local || space == Space::param;
        if (windowed) {
            uint64_t window = space == Space::shared  ? kSharedWindow
                              : space == Space::local ? kLocalWindow
                                                      : kParamWindow;
            for (int lane = 0; lane < kLanes; ++lane)
                addresses_[lane] = window + uint32_t(base->lane[lane] + offset);
        } else {
            for (int lane = 0; lane < kLanes; ++lane)
                addresses_[lane] = U64::get(base, lane) + offset;
        }
        never_global_ = windowed;
        any_window_ = windowed || space == Space::generic;
        Row remainders;
        for (int lane = 0; lane < kLanes; ++lane)
            remainders.lane[lane] = (base->lane[lane] + uint32_t(offset)) & (size - 1);
        for (int lane : Lanes{nonzero_lanes(remainders) & mask})
            fail(lane, "misaligned access: %d bytes at an address that is %u modulo %d", size,
                 remainders.lane[lane], size);
        if (warp.measuring() && space != Space::constant) count(mask);
    }

    uint64_t address(int lane) const { return addresses_[lane]; }

    template <int Size>
    void read(int lane, uint8_t* value, Access access) const {
        uint32_t offset = addresses_[lane];
        uint64_t space = window(lane);
        if (space == kGlobalWindow)
            return global_memory.read<Size>(addresses_[lane], value, access, lane);
        if (space == kSharedWindow) warp_.shared->read<Size>(offset, access, thread(lane));
        std::memcpy(value,
                    space == kSharedWindow  ? warp_.shared->bytes(offset)
                    : space == kLocalWindow ? local(lane)
                                            : parameter(lane),
                    Size);
    }

    template <int Size>
    void write(int lane, const uint8_t* value, Access access) const {
        uint64_t space = window(lane);
        if (space == kGlobalWindow)
            global_memory.write<Size>(addresses_[lane], value, access, lane);
        else if (space == kSharedWindow)
            warp_.shared->write(addresses_[lane], Size, value, access, thread(lane));
        else if (space == kLocalWindow) std::memcpy(local(lane), value, Size);
        else fail(lane, "store to a kernel parameter");
    }

    // Once the lanes have made their accesses, and so are known to be in bounds.
    void add_to_footprint(Mask mask, Access access, int kind) const {
        if (!mask || never_global_) return;
        // As signed distances from one lane, which vectorise. Those that do not fit are rare.
        int first = *Lanes{mask};
        uint64_t origin = addresses_[first], far = 0;
        int32_t least = 0, most = 0;
        for (int lane = 0; lane < kLanes; ++lane) {
            uint64_t active = -uint64_t{(mask & kLaneBits.lane[lane]) != 0};
            int64_t distance = (addresses_[lane] - origin) & active;
            far |= distance ^ int32_t(distance);
            least = std::min(least, int32_t(distance));
            most = std::max(most, int32_t(distance));
        }
        if (!far) {
            if (window(first) == kGlobalWindow)
                global_memory.touch(origin + least, origin + most + size_, access, kind);
            return;
        }
        for (int lane : Lanes{mask})
            if (window(lane) == kGlobalWindow)
                global_memory.touch(addresses_[lane], addresses_[lane] + size_, access, kind);
    }

    int thread(int lane) const { return warp_.index * kLanes + lane; }

private:
    // Stray addresses count as global, where they are reported.
    uint64_t window(int lane) const {
        uint64_t top = addresses_[lane] >> 32 << 32;
        bool known = top == kSharedWindow || top == kLocalWindow || top == kParamWindow;
        return any_window_ && known ? top : kGlobalWindow;
    }

    uint32_t offset_within(int lane, uint32_t limit, const char* space) const {
        uint32_t offset = addresses_[lane];
        if (uint64_t{offset} + size_ > limit)
            fail(lane, "out-of-bounds %s access of %d bytes at offset %d of %u bytes", space, size_,
                 int32_t(offset), limit);
        return offset;
    }

    uint8_t* local(int lane) const {
        size_t frame = warp_.launch->local_bytes;
        return warp_.local + lane * frame + offset_within(lane, frame, "local");
    }

    const uint8_t* parameter(int lane) const {
        const Launch& launch = *warp_.launch;
        return launch.parameters + offset_within(lane, launch.parameter_bytes, "parameter");
    }

    void count(Mask mask) const {
        Mask global = 0, shared = 0;
        for (int lane = 0; lane < kLanes; ++lane) {
            global |= window(lane) == kGlobalWindow ? kLaneBits.lane[lane] : 0;
            shared |= window(lane) == kSharedWindow ? kLaneBits.lane[lane] : 0;
        }
        Counters& counters = warp_.launch->counters;
        if (global & mask) count_global_request(counters, addresses_, global & mask, size_);
        if (shared & mask) count_shared_request(counters, addresses_, shared & mask, size_);
    }

    Warp& warp_;
    int size_;
    bool any_window_, never_global_;
    uint64_t addresses_[kLanes];
};

Request request_at(Warp& warp, const Instruction& instruction, int position, int size, Mask mask) {
    return {warp,
            instruction.operation.space,
            warp.operand(instruction, position),
            instruction.offset[0],
            size,
            mask};
}

template <class T>
uint8_t* bytes_of(T* value) {
    return reinterpret_cast<uint8_t*>(value);
}

template <class T, int Count>
void load(Warp& warp, const Instruction& instruction, Mask mask) {
    constexpr int kSize = Count * sizeof(T);
    Request request = request_at(warp, instruction, Count, kSize, mask);
    const Operation operation = instruction.operation;
    Row* results[Count];
    for (int element = 0; element < Count; ++element)
        results[element] = warp.operand(instruction, element);
    auto load_each = [&](auto read) {
        for (int lane : Lanes{mask}) {
            T values[Count];
            read(lane, bytes_of(values));
            for (int element = 0; element < Count; ++element) {
                if (operation.wide_result) U64::put(results[element], lane, values[element]);
                else U32::put(results[element], lane, values[element]);
            }
        }
    };
    if (operation.space == Space::shared)  // The commonest, so it is spared a choice for each lane.
        return load_each([&, &shared = *warp.shared](int lane, uint8_t* value) {
            shared.read<kSize>(request.address(lane), operation.access, request.thread(lane));
            std::memcpy(value, shared.bytes(request.address(lane)), kSize);
        });
    load_each([&](int lane, uint8_t* value) { request.read<kSize>(lane, value, operation.access); });
    request.add_to_footprint(mask, operation.access, Footprint::kRead);
}

// Every lane reads the same bytes of a named kernel parameter.
template <class T, int Count>
void load_parameter(Warp& warp, const Instruction& instruction, Mask mask) {
    uint64_t offset = warp.operand(instruction, Count)->lane[0] + instruction.offset[0];
    if (offset % (Count * sizeof(T)) || offset >= warp.launch->parameter_bytes ||
        offset + Count * sizeof(T) > warp.launch->parameter_bytes)
        return load<T, Count>(warp, instruction, mask);  // which reports it
    for (int element = 0; element < Count; ++element) {
        T value;
        std::memcpy(&value, warp.launch->parameters + offset + element * sizeof(T), sizeof(T));
        Row* result = warp.operand(instruction, element);
        fill(result[0], uint32_t(value), mask);
        if (instruction.operation.wide_result) fill(result[1], uint64_t(value) >> 32, mask);
    }
}

template <class T, int Count>
void store(Warp& warp, const Instruction& instruction, Mask mask) {
    constexpr int kSize = Count * sizeof(T);
    Request request = request_at(warp, instruction, 0, kSize, mask);
    for (int lane : Lanes{mask}) {
        T values[Count];
        for (int element = 0; element < Count; ++element)
            values[element] = Integer<T>::get(warp.operand(instruction, 1 + element), lane);
        request.write<kSize>(lane, bytes_of(values), instruction.operation.access);
    }
    request.add_to_footprint(mask, instruction.operation.access, Footprint::kWrite);
}

enum Atomic {
    kAdd,
    kMin,
    kMax,
    kAnd,
    kOr,
    kXor,
    kExchange,
    kCompareAndSwap,
    kIncrement,
    kDecrement
};

template <class T>
T integer_update(int atomic, T old, T value, T replacement) {
    switch (atomic) {
        case kAdd: return old + value;
        case kMin: return std::min(old, value);
        case kMax: return std::max(old, value);
        case kAnd: return old & value;
        case kOr: return old | value;
        case kXor: return old ^ value;
        case kExchange: return value;
        case kCompareAndSwap: return old == value ? replacement : old;
        case kIncrement: return old >= value ? 0 : old + 1;
        default: return old == 0 || old > value ? value : old - 1;
    }
}

template <class F, class T>
T float_sum(int, T old, T value, T) {
    if constexpr (is_pair<F>) {
        using Half = typename F::Half;
        return float_sum<Half, uint16_t>(0, old, value, 0) |
               float_sum<Half, uint16_t>(0, old >> 16, value >> 16, 0) << 16;
    } else {
        Row a[2], b[2];
        Integer<T>::put(a, 0, old);
        Integer<T>::put(b, 0, value);
        F::put(a, 0, F::get(a, 0) + F::get(b, 0));
        return Integer<T>::get(a, 0);
    }
}

// atom has a result before its address; red has none.
template <class T, T Update(int, T, T, T), bool Returns>
void atomic(Warp& warp, const Instruction& instruction, Mask mask) {
    const Operation& operation = instruction.operation;
    Request request = request_at(warp, instruction, Returns, sizeof(T), mask);
    const Row* value = warp.operand(instruction, Returns + 1);
    const Row* replacement =
        operation.variant == kCompareAndSwap ? warp.operand(instruction, 3) : value;
    for (int lane : Lanes{mask}) {
        T old;
        if (operation.variant == kCompareAndSwap && operation.space == Space::global)
            global_memory.claim(request.address(lane), sizeof(T), lane);
        request.read<sizeof(T)>(lane, bytes_of(&old), Access::coherent);
        T updated = Update(operation.variant, old, Integer<T>::get(value, lane),
                           Integer<T>::get(replacement, lane));
        request.write<sizeof(T)>(lane, bytes_of(&updated), Access::coherent);
        if (Returns) Integer<T>::put(warp.operand(instruction, 0), lane, old);
    }
    request.add_to_footprint(mask, Access::coherent, Footprint::kWrite);
}

enum CopySource { kWhole, kSourceSize, kIgnoreSource };

template <uint32_t LeastSize>
void copy_async(Warp& warp, const Instruction& instruction, Mask mask) {
    uint32_t size = warp.operand(instruction, 2)->lane[0], source_sizes[kLanes];
    if (size < LeastSize || size > 16 || !std::has_single_bit(size))
        fail(*Lanes{mask}, "this cp.async cannot copy %u bytes", size);
    Mask reading = 0;
    for (int lane : Lanes{mask}) {
        int source = instruction.operation.variant;
        uint32_t given = source == kWhole ? size : warp.operand(instruction, 3)->lane[lane];
        source_sizes[lane] = source != kIgnoreSource ? given : given ? 0 : size;
        if (source_sizes[lane] > size)
            fail(lane, "cp.async source size %u exceeds its copy size %u", given, size);
        if (source_sizes[lane]) reading |= Mask{1} << lane;
    }
    Request to(warp, Space::shared, warp.operand(instruction, 0), instruction.offset[0], size,
               mask);
    Request from(warp, Space::global, warp.operand(instruction, 1), instruction.offset[1], size,
                 reading);
    for (int lane : Lanes{mask}) {
        uint8_t value[16] = {};
        if (source_sizes[lane] == 16) from.read<16>(lane, value, Access::plain);
        else
            for (uint32_t byte = 0; byte < source_sizes[lane]; ++byte)
                global_memory.read<1>(from.address(lane) + byte, value + byte, Access::plain, lane);
        if (uint64_t source = from.address(lane); source_sizes[lane])
            global_memory.touch(source, source + source_sizes[lane], Access::plain,
                                Footprint::kRead);
        warp.shared->begin_copy(to.address(lane), size, value, to.thread(lane));
    }
}

template <bool Commit, bool Wait>
void settle_copies(Warp& warp, const Instruction& instruction, Mask mask) {
    for (int lane : Lanes{mask}) {
        int thread = warp.index * kLanes + lane;
        if (Commit) warp.shared->commit_copies(thread);
        if (Wait)
            warp.shared->wait_for_copies(thread,
                                         Commit ? 0 : warp.operand(instruction, 0)->lane[0]);
    }
}

void publish(Warp&, const Instruction&, Mask) { global_memory.fence(); }

void take_space(Decoder& d) {
    d.operation.space = Space(1 + d.take_any({"global", "shared", "local", "param", "const"}));
    if (d.take("shared::cta")) d.operation.space = Space::shared;
}

// Hints change no result. Returns how many operands they add.
int take_cache_hints(Decoder& d) {
    d.take_any({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
    d.take_any({"L1::evict_normal", "L1::evict_unchanged", "L1::evict_first", "L1::evict_last",
                "L1::no_allocate"});
    if (d.take_any({"L2::64B", "L2::128B", "L2::256B"}) == 2) d.require_architecture(80);
    if (!d.take("L2::cache_hint")) return 0;
    d.require_architecture(80);
    return 1;
}

// Returns whether the access releases earlier writes to other blocks.
bool take_ordering(Decoder& d) {
    int ordering = d.take_any({"volatile", "relaxed", "acquire", "release", "acq_rel"});
    if (ordering >= 0) d.operation.access = Access::coherent;
    return d.take_any({"cta", "gpu", "sys"}) != 0 && ordering >= 3;
}

void decode_transfer(Decoder& d) {
    take_space(d);
    if (d.take("nc") || d.name == "ldu") d.operation.access = Access::read_only;
    else if (!d.take("weak") && take_ordering(d)) d.operation.epilogue = publish;
    int hints = take_cache_hints(d), count = 1 << (1 + d.take_any({"v2", "v4"}));
    Type type = d.take_type();
    if (count * type.bits > 128) d.require_architecture(100);
    bool named = d.operation.space == Space::param && d.signature.ends_with('s');
    d.with_integer<8>({type.is_signed() ? type.kind : Kind::bits, type.bits}, [&]<class F>(F) {
        using T = typename F::Value;
        using Bits = std::make_unsigned_t<T>;
        auto handler = [&]<int Count>() -> Handler {
            if (d.name == "st") return store<Bits, Count>;
            using Loaded = std::conditional_t<sizeof(T) == 8, Bits, T>;
            return named ? load_parameter<Loaded, Count> : load<Loaded, Count>;
        };
        d.use(count == 1   ? handler.template operator()<1>()
              : count == 2 ? handler.template operator()<2>()
                           : handler.template operator()<4>(),
              count + 1 + hints);
    });
}

template <class T, T Update(int, T, T, T)>
void use_atomic(Decoder& d) {
    bool returns = d.name == "atom";
    d.use(returns ? atomic<T, Update, true> : atomic<T, Update, false>,
          returns + 2 + (d.operation.variant == kCompareAndSwap) + take_cache_hints(d));
}

void decode_atomic(Decoder& d) {
    take_space(d);
    if (take_ordering(d)) d.operation.epilogue = publish;
    d.operation.variant =
        d.take_one({"add", "min", "max", "and", "or", "xor", "exch", "cas", "inc", "dec"});
    Type type = d.take_type();
    if (!type.is_float())
        return d.with_integer(type, [&]<class F>(F) {
            use_atomic<typename F::Value, integer_update<typename F::Value>>(d);
        });
    d.require(d.operation.variant == kAdd && d.take("noftz") == type.is_short_float());
    if (type.kind == Kind::brain) d.require_architecture(90);
    d.with_float(type, d.operation.space != Space::shared, [&]<class F>(F) {
        constexpr bool kShort = std::is_same_v<F, F16> || std::is_same_v<F, BF16>;
        using Bits = std::conditional_t<kShort, uint16_t,
                                        std::conditional_t<F::rows == 2, uint64_t, uint32_t>>;
        use_atomic<Bits, float_sum<F, Bits>>(d);
    });
}

void decode_copy(Decoder& d) {
    d.take_all({"async"});
    d.require_architecture(80);
    if (d.take("commit_group")) return d.use(settle_copies<true, false>, 0);
    if (d.take("wait_group")) return d.use(settle_copies<false, true>, 1);
    if (d.take("wait_all")) return d.use(settle_copies<true, true>, 0);
    bool bypasses_l1 = d.take_one({"ca", "cg"});
    d.take_one({"shared", "shared::cta"});
    d.take_all({"global"});
    size_t hints = take_cache_hints(d);
    bool limited = d.signature.size() == 4 + hints;
    d.operation.variant = !limited ? kWhole : d.signature[3] == 'p' ? kIgnoreSource : kSourceSize;
    d.use(bypasses_l1 ? copy_async<16> : copy_async<4>, 3 + limited + hints);
}

}  // namespace

bool decode_memory(Decoder& d) {
    if (d.name == "ld" || d.name == "ldu" || d.name == "st") {
        decode_transfer(d);
    } else if (d.name == "atom" || d.name == "red") {
        decode_atomic(d);
    } else if (d.name == "cp") {
        decode_copy(d);
    } else if (d.name == "membar" || d.name == "fence") {
        d.take_any({"sc", "acq_rel", "acquire", "release"});
        d.use(d.take_one({"cta", "gl", "gpu", "sys"}) == 0 ? do_nothing : publish, 0);
    } else if (d.name == "prefetch") {
        take_space(d);
        if (d.take_one({"L1", "L2", "L2::evict_last", "L2::evict_normal"}) >= 2)
            d.require_architecture(80);
        d.use(do_nothing, 1);
    } else if (d.name == "createpolicy") {
        d.require_architecture(80);
        d.take_all({"fractional", "b64"});
        d.take_one(
            {"L2::evict_last", "L2::evict_normal", "L2::evict_first", "L2::evict_unchanged"});
        d.use(do_nothing, d.signature.size());
    } else {
        return false;
    }
    return true;
}
