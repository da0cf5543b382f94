#include "global_memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cinttypes>
#include <cstdlib>

GlobalMemory global_memory;

namespace {

constexpr uint64_t kMappedFrom = 1 << 20, kSparseFrom = 1 << 30;
constexpr size_t kMostAllocations = size_t{1} << (60 - GlobalMemory::kOffsetBits);

// Large blocks are mapped without reserve, so only the pages that are touched cost anything.
void* obtain_zeros(uint64_t size) {
    if (size < kMappedFrom) return std::calloc(size + 1, 1);
    void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED) return nullptr;
    if (size < kSparseFrom) madvise(pages, size, MADV_HUGEPAGE);  // far fewer page faults
    return pages;
}

void give_back(void* block, uint64_t size) {
    if (size < kMappedFrom) std::free(block);
    else if (block) munmap(block, size);
}

void mark_written(GlobalMemory::Place place, uint64_t size) {
    if (size == place.allocation->size) place.allocation->least_readable = kUnwritten;
    if (place.allocation->least_readable != kUnwritten) std::fill_n(place.stamps(), size, kSettled);
}

// The distance from `place` to the first unwritten byte, or `size`.
uint64_t written_prefix(GlobalMemory::Place place, uint64_t size) {
    if (place.allocation->least_readable == kUnwritten) return size;
    return std::find(place.stamps(), place.stamps() + size, kUnwritten) - place.stamps();
}

void require_written(GlobalMemory::Place place, uint64_t size, int lane) {
    if (uint64_t written = written_prefix(place, size); written < size)
        fail(lane, "uninitialised global read of byte %" PRIu64 " of a %" PRIu64 "-byte allocation",
             place.offset + written, place.allocation->size);
}

}  // namespace

uint64_t GlobalMemory::allocate(uint64_t size, uint32_t device, uint8_t* borrowed) {
    // Numbers are reused only when all have been handed out, to catch late uses after free.
    size_t number = allocations_.size();
    for (size_t tried = 0; number == kMostAllocations && tried < kMostAllocations; ++tried) {
        next_reused_ = (next_reused_ + 1) % kMostAllocations;
        if (!allocations_[next_reused_].bytes) number = next_reused_;
    }
    if (number == kMostAllocations || size > kFirstByte) return 0;
    auto* bytes = borrowed ? borrowed : static_cast<uint8_t*>(obtain_zeros(size));
    auto* stamps = static_cast<Stamp*>(obtain_zeros(size * sizeof(Stamp)));
    if (!bytes || !stamps) {
        if (!borrowed) give_back(bytes, size);
        give_back(stamps, size * sizeof(Stamp));
        return 0;
    }
    if (number == allocations_.size()) allocations_.emplace_back();
    allocations_[number] = {bytes, stamps, size, device, borrowed ? kUnwritten : kSettled, 0,
                            borrowed != nullptr};
    return kGlobalWindow + (number << kOffsetBits) + kFirstByte;
}

void GlobalMemory::release(uint64_t address) {
    Allocation& allocation = *locate(address, 0, 0).allocation;
    if (!allocation.is_borrowed) give_back(allocation.bytes, allocation.size);
    give_back(allocation.stamps, allocation.size * sizeof(Stamp));
    allocation.bytes = nullptr;
}

void GlobalMemory::begin_launch(const Launch& launch) {
    launch_ = &launch;
    first_stamp_ = stamp_ + 1;
    fenced_.clear();
}

void GlobalMemory::touch(uint64_t begin, uint64_t end, Access access, int kind) {
    Allocation* allocation = allocation_of(begin);
    if (!allocation->footprint) {
        allocation->footprint = footprints_.size();
        footprints_.push_back({allocation});
    }
    Footprint& footprint = footprints_[allocation->footprint];
    if (access == Access::coherent) kind |= Footprint::kCoherent;
    footprint.begin[kind] = std::min(footprint.begin[kind], begin);
    footprint.end[kind] = std::max(footprint.end[kind], end);
}

void GlobalMemory::end_launch(Launch& launch) {
    // Another thread may launch before this one has read them.
    thread_local std::vector<uint64_t> accesses;
    accesses.clear();
    for (; footprints_.size() > 1; footprints_.pop_back()) {
        const Footprint& footprint = footprints_.back();
        footprint.allocation->footprint = 0;
        for (uint64_t kind = 0; kind < Footprint::kKinds; ++kind)
            if (footprint.end[kind])
                accesses.insert(accesses.end(), {footprint.begin[kind], footprint.end[kind], kind});
    }
    launch.accesses = accesses.data();
    launch.access_words = accesses.size();
}

void GlobalMemory::begin_block() {
    ++stamp_;
    fenced_.push_back(false);
}

void GlobalMemory::claim(uint64_t address, int size, int lane) {
    Place place = locate_on_device(address, size, lane);
    if (place.allocation->least_readable == kUnwritten) return;
    for (int byte = 0; byte < size; ++byte)
        if (place.stamps()[byte] == kUnwritten)
            place.stamps()[byte] = kSettled, place.bytes()[byte] = 0xa5;
}

void GlobalMemory::reject(Place place, uint64_t address, uint64_t size, int lane) const {
    if (!place.allocation)
        fail(lane, "out-of-bounds global access: 0x%" PRIx64 " is in no allocation", address);
    if (!place.allocation->bytes)
        fail(lane, "use after free of a %" PRIu64 "-byte allocation", place.allocation->size);
    fail(lane,
         "out-of-bounds global access of %" PRIu64 " bytes at offset %" PRId64 " of a %" PRIu64
         "-byte allocation",
         size, int64_t(place.offset), place.allocation->size);
}

bool GlobalMemory::races_with(Stamp stamp) const {
    return launch_->check_synchronisation && stamp >= first_stamp_ && stamp != stamp_ &&
           !fenced_[stamp - first_stamp_];
}

void GlobalMemory::check_read(Place place, int size, Access access, int lane) const {
    if (launch_->check_unwritten) require_written(place, size, lane);
    for (int byte = 0; byte < size; ++byte) {
        Stamp stamp = place.stamps()[byte];
        if (races_with(stamp))
            fail(lane, "global race: read of byte %" PRIu64 ", which block number %u wrote",
                 place.offset + byte, stamp - first_stamp_);
        if (access == Access::read_only && stamp >= first_stamp_ && launch_->check_synchronisation)
            fail(lane,
                 "global race: non-coherent read of byte %" PRIu64 ", which this launch wrote",
                 place.offset + byte);
    }
}

// Blocks that store the same value give the same result in any order.
void GlobalMemory::check_write(Place place, int size, const uint8_t* value, int lane) const {
    for (int byte = 0; byte < size; ++byte)
        if (races_with(place.stamps()[byte]) && place.bytes()[byte] != value[byte])
            fail(lane, "global race: write of byte %" PRIu64 ", which block number %u wrote",
                 place.offset + byte, place.stamps()[byte] - first_stamp_);
}

GPUSIM_API uint64_t gpusim_allocate(uint64_t size, uint32_t device, uint8_t* borrowed) {
    return global_memory.allocate(size, device, borrowed);
}

GPUSIM_API const char* gpusim_release(uint64_t address) {
    return cause_of_fault([&] { global_memory.release(address); });
}

// The device that an address belongs to, or -1 for the host.
GPUSIM_API int gpusim_device_of(uint64_t address) {
    const Allocation* allocation = global_memory.allocation_of(address);
    return allocation ? int(allocation->device) : -1;
}

GPUSIM_API const char* gpusim_upload(uint64_t target, const void* source, uint64_t size) {
    return cause_of_fault([&] {
        auto place = global_memory.locate(target, size, 0);
        std::memcpy(place.bytes(), source, size);
        mark_written(place, size);
    });
}

GPUSIM_API const char* gpusim_download(void* target, uint64_t source, uint64_t size, int check) {
    return cause_of_fault([&] {
        auto place = global_memory.locate(source, size, 0);
        if (check) require_written(place, size, 0);
        std::memcpy(target, place.bytes(), size);
    });
}

// Unwritten bytes may be copied, and stay unwritten.
GPUSIM_API const char* gpusim_copy(uint64_t target, uint64_t source, uint64_t size) {
    return cause_of_fault([&] {
        auto to = global_memory.locate(target, size, 0),
             from = global_memory.locate(source, size, 0);
        std::memmove(to.bytes(), from.bytes(), size);
        if (written_prefix(from, size) == size) return mark_written(to, size);
        if (to.allocation->least_readable == kUnwritten) {
            std::fill_n(to.allocation->stamps, to.allocation->size, kSettled);
            to.allocation->least_readable = kSettled;
        }
        std::memmove(to.stamps(), from.stamps(), size * sizeof(Stamp));
    });
}

GPUSIM_API const char* gpusim_fill(uint64_t target, int value, uint64_t size) {
    return cause_of_fault([&] {
        auto place = global_memory.locate(target, size, 0);
        // Dropped pages read as zeros, which keeps a huge array of zeros sparse.
        bool dropped = value == 0 && size >= kMappedFrom && size == place.allocation->size &&
                       madvise(place.bytes(), size, MADV_DONTNEED) == 0;
        if (!dropped) std::memset(place.bytes(), value, size);
        mark_written(place, size);
    });
}
