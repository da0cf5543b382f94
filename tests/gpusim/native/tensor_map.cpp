// Stands in for the driver's encoder of tensor maps, with its checks and its error codes.
#include "tensor_map.h"

namespace {

enum Status { kSuccess = 0, kInvalidValue = 1, kNotSupported = 801 };

// By CUtensorMapDataType. The types from kFirstRounded on change the values that they copy.
constexpr uint64_t kElementBytes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4};
constexpr uint32_t kFirstRounded = 10;

}  // namespace

GPUSIM_API int cuTensorMapEncodeTiled(void* target, uint32_t type, uint32_t rank, uint64_t address,
                                      const uint64_t* extents, const uint64_t* outer_strides,
                                      const uint32_t* box, const uint32_t* steps,
                                      uint32_t interleave, uint32_t swizzle, uint32_t l2_promotion,
                                      uint32_t fill_with_nan) {
    if (!target || !extents || !outer_strides || !box || !steps) return kInvalidValue;
    if (uintptr_t(target) % TensorMap::kAlignment || address % 16) return kInvalidValue;
    if (type >= std::size(kElementBytes) || rank < 1 || rank > TensorMap::kMostAxes ||
        interleave > 2 || swizzle > 3 || l2_promotion > 3 || fill_with_nan > 1)
        return kInvalidValue;
    TensorMap map{};
    map.address = address, map.rank = rank, map.width = 16 << swizzle;
    map.magic = TensorMap::kMagic;
    bool modelled = type < kFirstRounded && !interleave && !fill_with_nan;
    for (uint32_t axis = 0; axis < rank; ++axis) {
        uint64_t stride = axis ? outer_strides[axis - 1] : kElementBytes[type];
        if (extents[axis] < 1 || extents[axis] > uint64_t{1} << 32) return kInvalidValue;
        if (box[axis] < 1 || box[axis] > 256) return kInvalidValue;
        if (steps[axis] < 1 || steps[axis] > 8) return kInvalidValue;
        if (axis && (stride % 16 || stride >> 40)) return kInvalidValue;
        modelled &= steps[axis] == 1;
        map.extents[axis] = extents[axis], map.strides[axis] = stride, map.box[axis] = box[axis];
    }
    uint64_t row_bytes = box[0] * kElementBytes[type];
    if (row_bytes % 16 || (swizzle && row_bytes > map.width)) return kInvalidValue;
    if (!modelled) return kNotSupported;
    std::memset(target, 0, TensorMap::kBytes);
    std::memcpy(target, &map, sizeof map);
    return kSuccess;
}
