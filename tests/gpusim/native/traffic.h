// What one warp's memory request would cost on the device.
#pragma once

#include "machine.h"

// Both take each lane's address, aligned to `size`.
void count_global_request(Counters&, const uint64_t* addresses, Mask lanes, int size);
void count_shared_request(Counters&, const uint64_t* addresses, Mask lanes, int size);
