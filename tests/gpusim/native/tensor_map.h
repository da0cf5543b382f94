// What the simulator keeps in a CUtensorMap. The driver's own encoding is secret.
#pragma once

#include "machine.h"

struct TensorMap {
    static constexpr int kBytes = 128, kAlignment = 64, kMostAxes = 5;
    static constexpr uint16_t kMagic = 0x7E45;

    uint64_t address;
    uint64_t extents[kMostAxes];  // innermost first
    uint64_t strides[kMostAxes];  // in bytes; the first is an element's size
    uint16_t box[kMostAxes];
    uint16_t rank;
    uint16_t width;  // of the swizzle in bytes, or 16 for none
    uint16_t magic;
};
static_assert(sizeof(TensorMap) <= TensorMap::kBytes);
