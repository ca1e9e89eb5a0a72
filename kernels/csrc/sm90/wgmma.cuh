// The warpgroup's asynchronous matrix product, with both operands in shared memory.
#pragma once

#include <type_traits>

#include "elements.cuh"
#include "sm90/barrier.cuh"

namespace kiln::sm90 {

// Describes rows of 128 bytes in the 128-byte swizzle.
KILN_DEVICE uint64_t operand_descriptor(const void* tile) {
  constexpr uint64_t kSwizzle128 = 1ull << 62;
  constexpr uint64_t kEightRowsApart = uint64_t{8 * 128 / 16} << 32;
  return kSwizzle128 | kEightRowsApart | (shared_address(tile) & 0x3ffff) / 16;
}

// Moves a descriptor by whole groups of 8 rows and of 8 columns.
KILN_DEVICE uint64_t advance(uint64_t descriptor, int rows, int columns) {
  return descriptor + (rows * 128 + columns * sizeof(uint16_t)) / 16;
}

KILN_DEVICE void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

KILN_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kStillRunning>
KILN_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kStillRunning) : "memory");
}

// Keeps the compiler from moving a use of the accumulators above the wait for them.
template <int kCount>
KILN_DEVICE void pin(float (&d)[kCount]) {
#pragma unroll
  for (float& value : d) asm volatile("" : "+f"(value)::"memory");
}

#define KILN_4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define KILN_16(i) KILN_4(i), KILN_4(i + 4), KILN_4(i + 8), KILN_4(i + 12)
#define KILN_32(i) KILN_16(i), KILN_16(i + 16)
#define KILN_WGMMA(type)                                                                 \
  asm volatile(                                                                          \
      "{\n.reg .pred accumulate;\nsetp.ne.b32 accumulate, %98, 0;\n"                     \
      "wgmma.mma_async.sync.aligned.m64n192k16.f32." type "." type                       \
      " {"                                                                               \
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "           \
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, " \
      "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
      "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, " \
      "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, " \
      "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"   \
      "}, %96, %97, accumulate, 1, 1, 0, 0;\n}"                                          \
      : KILN_32(0), KILN_32(32), KILN_32(64)                                             \
      : "l"(a), "l"(b), "r"(static_cast<int>(accumulate)))

// Starts d = (accumulate ? d : 0) + a @ b.T, for 64 x 16 of a and 192 x 16 of b.
template <typename T>
KILN_DEVICE void wgmma(float (&d)[96], uint64_t a, uint64_t b, bool accumulate) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    KILN_WGMMA("bf16");
  } else {
    KILN_WGMMA("f16");
  }
}

#undef KILN_WGMMA
#undef KILN_32
#undef KILN_16
#undef KILN_4

}  // namespace kiln::sm90
