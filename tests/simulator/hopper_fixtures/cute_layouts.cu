// (64, 64) times the transpose of (64, 64), with the layouts and descriptors that CuTe picks.
// Ordinary stores fill shared memory. With bulk copies, a swizzle that was wrong in the same way in
// the copy and in the product would go unnoticed.
#include <cute/tensor.hpp>
using namespace cute;
using namespace cute::GMMA;

template <class AtomOfA, Major MAJOR_OF_A, class AtomOfB, Major MAJOR_OF_B>
__device__ void multiply(const half_t* a, const half_t* b, float* c) {
  using Square = Shape<_64, _64>;
  __shared__ __align__(1024) half_t a_memory[64 * 64], b_memory[64 * 64];
  auto a_tile = make_tensor(make_smem_ptr(a_memory), tile_to_shape(AtomOfA{}, Square{}));
  auto b_tile = make_tensor(make_smem_ptr(b_memory), tile_to_shape(AtomOfB{}, Square{}));
#pragma unroll 1
  for (unsigned i = threadIdx.x; i < 64 * 64; i += 128) {
    a_tile(i / 64, i % 64) = a[i];
    b_tile(i / 64, i % 64) = b[i];
  }
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();

  auto mma = make_tiled_mma(SM90_64x64x16_F32F16F16_SS<MAJOR_OF_A, MAJOR_OF_B>{});
  auto thread = mma.get_slice(threadIdx.x);
  auto out = thread.partition_C(make_tensor(c, Layout<Square, Stride<_64, _1>>{}));
  auto sums = thread.make_fragment_C(out);
  clear(sums);
  warpgroup_fence_operand(sums);
  warpgroup_arrive();
  gemm(mma, thread.make_fragment_A(thread.partition_A(a_tile)),
       thread.make_fragment_B(thread.partition_B(b_tile)), sums);
  warpgroup_commit_batch();
  warpgroup_wait<0>();
  warpgroup_fence_operand(sums);
  for (int i = 0; i < size(sums); ++i) out(i) = sums(i);
}

#define KERNEL(NAME, SWIZZLE, A, B)                                             \
  extern "C" __global__ void NAME(const half_t* a, const half_t* b, float* c) { \
    multiply<Layout_##A##_##SWIZZLE##_Atom<half_t>, Major::A,                   \
             Layout_##B##_##SWIZZLE##_Atom<half_t>, Major::B>(a, b, c);         \
  }

// Each has one operand of either major, so together they have all eight layouts.
KERNEL(no_swizzle, INTER, K, MN)
KERNEL(swizzle_32, SW32, MN, K)
KERNEL(swizzle_64, SW64, K, MN)
KERNEL(swizzle_128, SW128, MN, K)
