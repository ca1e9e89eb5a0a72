// The few things that CUDA and HIP spell differently, and checked launches.
#pragma once

#if defined(__HIP__)
#include <hip/hip_runtime.h>
#define KILN_GPU(name) hip##name
#else
#include <cuda_runtime.h>
#define KILN_GPU(name) cuda##name
#endif

#include <algorithm>
#include <stdexcept>
#include <string>

#include "kernels.h"

#define KILN_DEVICE __device__ __forceinline__

namespace kiln {

// Shuffles stay within 32 lanes, so a 64-wide wavefront acts as two warps and sums in the same order.
constexpr int kLanes = 32;

KILN_DEVICE float shuffle_xor(float value, int lane_mask) {
#if defined(__HIP__)
  return __shfl_xor(value, lane_mask, kLanes);
#else
  return __shfl_xor_sync(0xffffffffu, value, lane_mask);
#endif
}

KILN_DEVICE float from_first_lane(float value) {
#if defined(__HIP__)
  return __shfl(value, 0, kLanes);
#else
  return __shfl_sync(0xffffffffu, value, 0);
#endif
}

KILN_DEVICE float warp_sum(float value) {
#pragma unroll
  for (int lane = kLanes / 2; lane > 0; lane /= 2) value += shuffle_xor(value, lane);
  return value;
}

// `value` must not be NaN.
KILN_DEVICE float warp_max(float value) {
#if __CUDA_ARCH__ >= 800
  // The hardware reduces only integers. Flipping the magnitude of a negative float puts its bits in their order.
  const auto flip = [](int bits) { return bits ^ (bits >> 31 & 0x7fffffff); };
  return __int_as_float(flip(__reduce_max_sync(0xffffffffu, flip(__float_as_int(value)))));
#else
#pragma unroll
  for (int lane = kLanes / 2; lane > 0; lane /= 2) value = fmaxf(value, shuffle_xor(value, lane));
  return value;
#endif
}

// Marks what it reads as the first to leave the caches. That has not been measured on AMD's GPUs, which load as usual.
KILN_DEVICE uint4 load_evicting_first(const uint4* address) {
#if defined(__HIP__)
  return *address;
#else
  return __ldcs(address);
#endif
}

// Stops nvcc from moving what is computed from `value` up to its load, where the thread would wait for memory.
KILN_DEVICE void keep_here([[maybe_unused]] uint32_t& value) {
#if !defined(__HIP__)
  asm volatile("" : "+r"(value));
#endif
}

constexpr float kLog2E = 1.4426950408889634f;

// One instruction; results below 2^-126 become 0.
KILN_DEVICE float fast_exp2(float x) {
#if defined(__HIP__)
  return __builtin_amdgcn_exp2f(x);
#else
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
#endif
}

template <typename Int>
__host__ __device__ constexpr Int ceil_div(Int a, Int b) {
  return (a + b - 1) / b;
}

inline void check(KILN_GPU(Error_t) status, const char* what) {
  if (status == KILN_GPU(Success)) return;
  (void)KILN_GPU(GetLastError)();  // or the next launch would report it again
  throw std::runtime_error(std::string("kiln_ops: ") + what + ": " + KILN_GPU(GetErrorString)(status));
}

inline KILN_GPU(Stream_t) activate(Stream stream) {
  check(KILN_GPU(SetDevice)(stream.device), "selecting the device");
  return static_cast<KILN_GPU(Stream_t)>(stream.handle);
}

// Launches `kernel(first_block, args...)` as often as it takes: HIP allows 2^32 threads in a grid.
template <typename Kernel, typename... Args>
void launch(const char* name, Kernel kernel, int64_t blocks, int threads, int shared_bytes, Stream stream,
            const Args&... args) {
  constexpr int64_t kMaxBlocks = 1 << 21;
  const auto handle = activate(stream);
  for (int64_t first = 0; first < blocks; first += kMaxBlocks) {
    const auto grid = static_cast<unsigned>(std::min(kMaxBlocks, blocks - first));
    kernel<<<grid, threads, shared_bytes, handle>>>(first, args...);
    check(KILN_GPU(GetLastError)(), name);
  }
}

}  // namespace kiln
