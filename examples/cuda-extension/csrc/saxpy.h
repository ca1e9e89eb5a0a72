#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

cudaError_t launch_saxpy(float a, const float* x, const float* y, float* out, int64_t size, cudaStream_t stream);
