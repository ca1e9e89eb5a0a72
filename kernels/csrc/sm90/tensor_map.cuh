// Tiled loads of 16-bit matrices by the copy engine, which reads zeros past the matrix's edges.
#pragma once

#include <cuda.h>

#include "sm90/barrier.cuh"

namespace kiln::sm90 {

constexpr int kBoxColumns = 64;  // 128 bytes, the width of the swizzle

// Looked up at run time, so that the module loads where there is no driver.
inline auto find_tensor_map_encoder() {
  void* function = nullptr;
#if CUDART_VERSION >= 12050
  const auto status = cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
#else
  const auto status = cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &function, cudaEnableDefault);
#endif
  check(status == cudaSuccess && !function ? cudaErrorSymbolNotFound : status, "finding cuTensorMapEncodeTiled");
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

inline CUtensorMap tensor_map(const void* data, int rows, int columns, int64_t stride, int box_rows) {
  static const auto encode = find_tensor_map_encoder();
  const cuuint64_t sizes[] = {static_cast<cuuint64_t>(columns), static_cast<cuuint64_t>(rows)};
  const cuuint64_t stride_bytes = stride * sizeof(uint16_t);
  const cuuint32_t box[] = {kBoxColumns, static_cast<cuuint32_t>(box_rows)};
  const cuuint32_t steps[] = {1, 1};
  CUtensorMap map;
  const CUresult status = encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 2, const_cast<void*>(data), sizes, &stride_bytes,
                                 box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                 CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw std::runtime_error("kiln_ops: cuTensorMapEncodeTiled failed with error " + std::to_string(status));
  }
  return map;
}

KILN_DEVICE void load_box(void* shared, const CUtensorMap& map, int row, int column, Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3}], [%4];" ::"r"(shared_address(shared)),
      "l"(&map), "r"(column), "r"(row), "r"(shared_address(&barrier))
      : "memory");
}

// Delivers the box to the same place, and the same barrier, in both blocks of the cluster.
KILN_DEVICE void load_box_for_pair(void* shared, const CUtensorMap& map, int row, int column, Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(shared)),
      "l"(&map), "r"(column), "r"(row), "r"(shared_address(&barrier)), "h"(uint16_t{0b11})
      : "memory");
}

}  // namespace kiln::sm90
