// A loop shaped like attention's, which is only compiled. Each macro plants one fault in it.

#define UNROLL _Pragma("unroll")
#define PTX(text) asm volatile(text ::: "memory")

__device__ void multiply(float (&sums)[4], const unsigned (&a)[4], unsigned long long b) {
  PTX("wgmma.fence.sync.aligned;");
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, {%4, %5, %6, %7}, %8,"
      " 1, 1, 1, 1;"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
  PTX("wgmma.commit_group.sync.aligned;");
}

__device__ void load(unsigned (&a)[4], unsigned address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3]) : "r"(address));
}

extern "C" __global__ void __launch_bounds__(128, 1)
planted(float *out, unsigned address, unsigned long long b, int tiles) {
  float sums[4] = {}, weight = out[threadIdx.x];
  __builtin_assume(tiles > 0);
  _Pragma("unroll 1") for (int tile = 0; tile < tiles; ++tile) {
    unsigned a[2][4], early[2][4];
    UNROLL for (int half = 0; half < 2; ++half) {
      if (LOADS_EARLY) load(early[half], address + 1024 * tile + 512 * half);
    }
    UNROLL for (int half = 0; half < 2; ++half) {
      PTX("wgmma.wait_group.sync.aligned 1;");
      if (LOADS_EARLY) {
        // This is valid, but ptxas drops the copies and loads straight into `a`.
        UNROLL for (int i = 0; i < 4; ++i)
          asm volatile("mov.b32 %0, %1;" : "=r"(a[half][i]) : "r"(early[half][i]));
      } else {
        load(a[half], address + 1024 * tile + 512 * half);
      }
      multiply(sums, a[half], b);
    }
    if (READS_EARLY) out[tile] = sums[0];
    if (WAITS_EARLY) PTX("wgmma.wait_group.sync.aligned 0;");
    __syncthreads();
    weight = exp2f(((volatile float *)out)[tile] - weight);
  }
  PTX("wgmma.wait_group.sync.aligned 0;");
  UNROLL for (int i = 0; i < 4; ++i) {
    asm volatile("" : "+f"(sums[i])::"memory");
    out[4 * threadIdx.x + i] = sums[i] * weight;
  }
  if (SPILLS) {
    float held[300];
    UNROLL for (int i = 0; i < 300; ++i) held[i] = ((volatile float *)out)[i];
    UNROLL for (int i = 0; i < 300; ++i) ((volatile float *)out)[i] = held[299 - i];
  }
}
