#include "traffic.h"

#include <algorithm>

namespace {

constexpr int kSectorBytes = 32, kBanks = 32, kBankBytes = 4;

// Writes the distinct `address / unit` of the lanes to `units` and returns how many there are.
int distinct_units(const uint64_t* addresses, Mask lanes, int unit, uint64_t* units) {
    int count = 0, shift = std::countr_zero(unsigned(unit));
    uint64_t greatest = 0;
    for (int lane : Lanes{lanes}) {
        uint64_t value = addresses[lane] >> shift;
        bool fresh = count == 0 || value > greatest ||
                     (value != greatest && std::find(units, units + count, value) == units + count);
        if (fresh) units[count++] = value;
        greatest = std::max(greatest, value);
    }
    return count;
}

}  // namespace

void count_global_request(Counters& counters, const uint64_t* addresses, Mask lanes, int size) {
    uint64_t sectors[kLanes];
    counters.sectors += distinct_units(addresses, lanes, kSectorBytes, sectors);
    counters.global_accesses[std::countr_zero(unsigned(size))] += std::popcount(lanes);
}

// A request is served in phases of 128 bytes' worth of lanes: the warp, its halves or its
// quarters. A phase takes as many wavefronts as its busiest bank has distinct words.
void count_shared_request(Counters& counters, const uint64_t* addresses, Mask lanes, int size) {
    int unit = std::max(size, kBankBytes), width = kBanks * kBankBytes / unit;
    for (int first = 0; first < kLanes; first += width) {
        Mask phase = lanes & (kAllLanes >> (kLanes - width)) << first;
        if (!phase) continue;
        uint64_t units[kLanes];
        uint8_t load[kBanks] = {}, busiest = 0;
        for (int index = distinct_units(addresses, phase, unit, units); index-- > 0;)
            busiest = std::max(busiest, ++load[units[index] & (width - 1)]);
        counters.shared_wavefronts += busiest;
        counters.ideal_wavefronts += 1;
    }
}
