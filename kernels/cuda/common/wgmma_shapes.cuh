// The wgmma instruction for each width N. Inline PTX has no arrays, so it must name each of its
// N / 2 sums. wgmma.cuh is the interface.
#include "common/numbers.cuh"

#define NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define NAMES_32 NAMES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define NAMES_48 NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define NAMES_64 NAMES_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define NAMES_80 NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define NAMES_96 NAMES_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define NAMES_112 NAMES_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define NAMES_128 NAMES_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define NAMES_144 NAMES_128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define NAMES_160 NAMES_144 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define NAMES_176 NAMES_160 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define NAMES_192 NAMES_176 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define NAMES_208 NAMES_192 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define NAMES_224 NAMES_208 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define NAMES_240 NAMES_224 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define NAMES_256 NAMES_240 ", %120, %121, %122, %123, %124, %125, %126, %127"

#define EIGHT(i)                                                                    \
  "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), "+f"(d[i + 4]), "+f"(d[i + 5]), \
      "+f"(d[i + 6]), "+f"(d[i + 7])
#define SUMS_16 EIGHT(0)
#define SUMS_32 SUMS_16, EIGHT(8)
#define SUMS_48 SUMS_32, EIGHT(16)
#define SUMS_64 SUMS_48, EIGHT(24)
#define SUMS_80 SUMS_64, EIGHT(32)
#define SUMS_96 SUMS_80, EIGHT(40)
#define SUMS_112 SUMS_96, EIGHT(48)
#define SUMS_128 SUMS_112, EIGHT(56)
#define SUMS_144 SUMS_128, EIGHT(64)
#define SUMS_160 SUMS_144, EIGHT(72)
#define SUMS_176 SUMS_160, EIGHT(80)
#define SUMS_192 SUMS_176, EIGHT(88)
#define SUMS_208 SUMS_192, EIGHT(96)
#define SUMS_224 SUMS_208, EIGHT(104)
#define SUMS_240 SUMS_224, EIGHT(112)
#define SUMS_256 SUMS_240, EIGHT(120)

// `p` says whether to add to the old sums. The two 1s are the signs of A and B.
#define WGMMA_OF(TYPE, N, ADD, A_AND_B, TRANSPOSES, ...)                          \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, " ADD ", 0;"                       \
               " wgmma.mma_async.sync.aligned.m64n" #N "k16.f32." TYPE "." TYPE   \
               " {" NAMES_##N "}, " A_AND_B ", p, 1, 1, " TRANSPOSES "; }"        \
               : SUMS_##N : __VA_ARGS__)
#define WGMMA(...) \
  if constexpr (is_same<Half, f16>) WGMMA_OF("f16", __VA_ARGS__); else WGMMA_OF("bf16", __VA_ARGS__)

// I0 to I6 are the numbers of the operands that follow the sums.
#define DEFINE_WGMMA(N, I0, I1, I2, I3, I4, I5, I6)                                         \
  template <class Half, int A_MN_MAJOR, int B_MN_MAJOR>                                     \
  INLINE void wgmma_from_shared(float (&d)[N / 2], u64 a, u64 b, int add) {                 \
    WGMMA(N, "%" #I0, "%" #I1 ", %" #I2, "%" #I3 ", %" #I4,                                 \
          "r"(add), "l"(a), "l"(b), "n"(A_MN_MAJOR), "n"(B_MN_MAJOR));                      \
  }                                                                                         \
  template <class Half, int B_MN_MAJOR>                                                     \
  INLINE void wgmma_from_registers(float (&d)[N / 2], const u32 *a, u64 b, int add) {       \
    WGMMA(N, "%" #I0, "{%" #I1 ", %" #I2 ", %" #I3 ", %" #I4 "}, %" #I5, "%" #I6,           \
          "r"(add), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(B_MN_MAJOR));   \
  }

DEFINE_WGMMA(64, 32, 33, 34, 35, 36, 37, 38)
DEFINE_WGMMA(80, 40, 41, 42, 43, 44, 45, 46)
DEFINE_WGMMA(96, 48, 49, 50, 51, 52, 53, 54)
DEFINE_WGMMA(128, 64, 65, 66, 67, 68, 69, 70)
DEFINE_WGMMA(176, 88, 89, 90, 91, 92, 93, 94)
DEFINE_WGMMA(256, 128, 129, 130, 131, 132, 133, 134)
