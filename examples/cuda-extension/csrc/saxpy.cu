// No torch header is included here: nvcc would parse it again for each architecture.
#include <algorithm>

#include "saxpy.h"

__global__ void saxpy_kernel(float a, const float* x, const float* y, float* out, int64_t size) {
  const int64_t stride = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < size; i += stride) {
    out[i] = a * x[i] + y[i];
  }
}

cudaError_t launch_saxpy(float a, const float* x, const float* y, float* out, int64_t size, cudaStream_t stream) {
  if (size == 0) return cudaSuccess;
  constexpr int threads = 256;
  const int blocks = std::min<int64_t>((size + threads - 1) / threads, 4096);
  saxpy_kernel<<<blocks, threads, 0, stream>>>(a, x, y, out, size);
  return cudaGetLastError();
}
