// One Hopper instruction to a function. The simulator's tests share none of the library's wrappers.
using u32 = unsigned;
using u64 = unsigned long long;
struct alignas(64) Map { u64 opaque[16]; };

#define PTX(...) asm volatile(__VA_ARGS__ : "memory")
#define LOADED ".shared::cluster.global.mbarrier::complete_tx::bytes "
#define STORED ".global.shared::cta.bulk_group "

__device__ u32 at(const void* p) { return __cvta_generic_to_shared(p); }

__device__ void init(u64* barrier, int count) {
  PTX("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(at(barrier)), "r"(count));
}
__device__ void arrive(u64* barrier) {
  PTX("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(at(barrier)));
}
__device__ void arrive_expecting(u64* barrier, int bytes) {
  PTX("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(at(barrier)), "r"(bytes));
}
__device__ void wait(u64* barrier, int parity) {
  PTX("{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;"
      "@!p bra AGAIN; }" :: "r"(at(barrier)), "r"(parity));
}

__device__ void sync_at(int barrier, int threads) {
  PTX("bar.sync %0, %1;" :: "r"(barrier), "r"(threads));
}
__device__ void arrive_at(int barrier, int threads) {
  PTX("bar.arrive %0, %1;" :: "r"(barrier), "r"(threads));
}
template <int COUNT> __device__ void lower_registers() {
  PTX("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(COUNT));
}
template <int COUNT> __device__ void raise_registers() {
  PTX("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(COUNT));
}

__device__ void fence_proxy() { PTX("fence.proxy.async.shared::cta;" ::); }
__device__ void copy_async(void* to, const void* from) {
  PTX("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(at(to)), "l"(from));
}
__device__ void bulk_load(void* to, const void* from, int bytes, u64* barrier) {
  PTX("cp.async.bulk" LOADED "[%0], [%1], %2, [%3];"
      :: "r"(at(to)), "l"(from), "r"(bytes), "r"(at(barrier)));
}
__device__ void bulk_store(void* to, const void* from, int bytes) {
  PTX("cp.async.bulk" STORED "[%0], [%1], %2;" :: "l"(to), "r"(at(from)), "r"(bytes));
}
__device__ void commit_stores() { PTX("cp.async.bulk.commit_group;" ::); }
__device__ void await_stores() { PTX("cp.async.bulk.wait_group.read 0;" ::); }

// Of a K-major operand with no swizzle, laid out as [row / 8][k / 8][row % 8][k % 8].
__device__ u64 descriptor(const void* tile) {
  return u64(256 / 16) << 32 | (128 / 16) << 16 | at(tile) / 16;
}

__device__ void pin(float (&d)[4]) { PTX("" : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) :); }
__device__ void fence_products() { PTX("wgmma.fence.sync.aligned;" ::); }
__device__ void commit_products() { PTX("wgmma.commit_group.sync.aligned;" ::); }
template <int LEFT> __device__ void await_products() {
  PTX("wgmma.wait_group.sync.aligned %0;" :: "n"(LEFT));
}

#define PRODUCT "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, "
#define SUMS "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
template <int ADD = 1, int SIGN_OF_A = 1, int SIGN_OF_B = 1>
__device__ void multiply(float (&d)[4], u64 a, u64 b) {
  PTX(PRODUCT "%4, %5, %6, %7, %8, 0, 0;"
      : SUMS : "l"(a), "l"(b), "n"(ADD), "n"(SIGN_OF_A), "n"(SIGN_OF_B));
}
template <int ADD = 1, int SIGN_OF_A = 1, int SIGN_OF_B = 1>
__device__ void multiply(float (&d)[4], const uint4& a, u64 b) {
  PTX(PRODUCT "{%4, %5, %6, %7}, %8, %9, %10, %11, 0;"
      : SUMS : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b), "n"(ADD), "n"(SIGN_OF_A),
               "n"(SIGN_OF_B));
}
