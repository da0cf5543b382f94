// Device memory. An address holds its allocation's number, so that no overrun can land in a
// neighbour, and is no host pointer. Beside each byte lies a stamp that tells who wrote it last.
#pragma once

#include "machine.h"

using Stamp = uint32_t;
constexpr Stamp kUnwritten = 0;
constexpr Stamp kSettled = 1;  // written in a way that nothing can race with
// Every greater stamp is one block of one launch.

struct Allocation {
    uint8_t* bytes;  // null once freed
    Stamp* stamps;
    uint64_t size;
    uint32_t device;
    Stamp least_readable;  // kUnwritten once the host has filled all of it, sparing the stamps
    uint32_t footprint;    // its place among the footprints, if the running launch has touched it
    bool is_borrowed;      // the bytes are the host's, and outlive it
    Stamp latest = kUnwritten;  // of the last block that wrote to it
};

// The bytes of one allocation from the first to the last that a launch touched, by kind of access.
struct Footprint {
    static constexpr int kRead = 0, kWrite = 1, kCoherent = 2, kKinds = 4;  // mirrored in streams.py
    Allocation* allocation = nullptr;
    uint64_t begin[kKinds] = {~0ull, ~0ull, ~0ull, ~0ull}, end[kKinds] = {};
};

class GlobalMemory {
public:
    static constexpr int kOffsetBits = 40;
    // Mid-range, so that underruns keep their number, and just below a carry out of the low word.
    static constexpr uint64_t kFirstByte = (uint64_t{1} << (kOffsetBits - 1)) - 512;

    struct Place {
        Allocation* allocation;
        uint64_t offset;
        uint8_t* bytes() const { return allocation->bytes + offset; }
        Stamp* stamps() const { return allocation->stamps + offset; }
    };

    // Over `borrowed`, which counts as written, or over new bytes if that is null.
    uint64_t allocate(uint64_t size, uint32_t device, uint8_t* borrowed);
    void release(uint64_t address);

    Allocation* allocation_of(uint64_t address) {
        uint64_t number = (address - kGlobalWindow) >> kOffsetBits;
        return number < allocations_.size() ? &allocations_[number] : nullptr;
    }

    Place locate(uint64_t address, uint64_t size, int lane) {
        Place place{allocation_of(address), address % (uint64_t{1} << kOffsetBits) - kFirstByte};
        if (!place.allocation || !place.allocation->bytes ||
            place.offset > place.allocation->size || size > place.allocation->size - place.offset)
            reject(place, address, size, lane);
        return place;
    }

    void begin_launch(const Launch& launch);
    void end_launch(Launch& launch);  // also after a fault
    void begin_block();
    // After a fence other blocks may touch what this block writes.
    void fence() { fenced_.back() = true; }

    // A compare-and-swap may start from whatever the memory held. Unwritten bytes become junk.
    void claim(uint64_t address, int size, int lane);

    // Adds valid bytes of one allocation to the launch's footprint.
    void touch(uint64_t begin, uint64_t end, Access, int kind);

    template <int Size>
    void read(uint64_t address, uint8_t* value, Access access, int lane) {
        Place place = locate_on_device(address, Size, lane);
        Stamp least = place.allocation->least_readable, suspect = 0;
        if (least != kUnwritten || place.allocation->latest >= first_stamp_)
            for (int byte = 0; byte < Size; ++byte)
                suspect |= place.stamps()[byte] - least >= first_stamp_ - least;
        if (suspect) check_read(place, Size, access, lane);
        std::memcpy(value, place.bytes(), Size);
    }

    template <int Size>
    void write(uint64_t address, const uint8_t* value, Access access, int lane) {
        Place place = locate_on_device(address, Size, lane);
        Stamp* stamps = place.stamps();
        Stamp suspect = 0, stamp = access == Access::coherent ? kSettled : stamp_;
        for (int byte = 0; byte < Size; ++byte) suspect |= stamps[byte] >= first_stamp_;
        if (suspect) check_write(place, Size, value, lane);
        for (int byte = 0; byte < Size; ++byte) stamps[byte] = stamp;
        place.allocation->latest = stamp_;
        std::memcpy(place.bytes(), value, Size);
    }

private:
    Place locate_on_device(uint64_t address, uint64_t size, int lane) {
        Place place = locate(address, size, lane);
        if (place.allocation->device != launch_->device)
            fail(lane, "memory of device %u touched by a kernel on device %u",
                 place.allocation->device, launch_->device);
        return place;
    }

    [[noreturn]] void reject(Place, uint64_t address, uint64_t size, int lane) const;
    bool races_with(Stamp) const;
    void check_read(Place, int size, Access, int lane) const;
    void check_write(Place, int size, const uint8_t* value, int lane) const;

    std::vector<Allocation> allocations_;
    size_t next_reused_ = 0;
    const Launch* launch_ = nullptr;
    Stamp first_stamp_ = kSettled + 1, stamp_ = kSettled;
    std::vector<bool> fenced_;  // per block of this launch
    std::vector<Footprint> footprints_{1};  // the first stands for none
};

extern GlobalMemory global_memory;
