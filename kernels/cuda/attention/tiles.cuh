// The kind of tiles that a variant works on, and what is built on either kind.
//
// Defines: those of either attention_*_tiles.cuh, TENSOR_CORES.
#include "attention/geometry.cuh"
#if TENSOR_CORES
#include "attention/mma_tiles.cuh"
#else
#include "attention/exact_tiles.cuh"
#endif
#include "attention/patch.cuh"
