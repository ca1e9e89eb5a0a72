// A warp's 16 rows of a tile of logits, as WGMMA leaves them in registers.
#pragma once

#include <cmath>

#include "elements.cuh"
#include "sm90/tensor_map.cuh"

namespace kiln::sm90 {

constexpr int kWarpRows = 16;

struct alignas(1024) StoreBuffer {
  uint16_t elements[kWarpRows][kBoxColumns];
};

// Four lanes share a row. Each lane has two rows, 8 apart, and in each two of every 8 columns.
struct Fragment {
  static constexpr int kPerRow = kTileColumns / 4;

  float (&values)[2 * kPerRow];
  int first_row;
  int first_column;

  static KILN_DEVICE int lane() { return threadIdx.x % kLanes; }
  static KILN_DEVICE constexpr int offset(int i) { return i / 2 * 8 + i % 2; }

  KILN_DEVICE int row(int half) const { return first_row + lane() / 4 + 8 * half; }
  KILN_DEVICE int column(int i) const { return first_column + lane() % 4 * 2 + offset(i); }
  KILN_DEVICE float& at(int half, int i) const { return values[i / 2 * 4 + 2 * half + i % 2]; }

  KILN_DEVICE bool holds(int64_t id) const {
    return id >= first_column && id < first_column + kTileColumns && id % 8 / 2 == lane() % 4;
  }

  // Registers have no run-time index, so these two look at every column. Call them if `holds(id)`.
  KILN_DEVICE float get(int half, int id) const {
    float found = 0;
#pragma unroll
    for (int i = 0; i < kPerRow; ++i) found = id - column(0) == offset(i) ? at(half, i) : found;
    return found;
  }

  KILN_DEVICE void set(int half, int id, float value) const {
#pragma unroll
    for (int i = 0; i < kPerRow; ++i) at(half, i) = id - column(0) == offset(i) ? value : at(half, i);
  }

  // Columns past the vocabulary become -inf.
  KILN_DEVICE void add_bias(const float* bias, int vocabulary) const {
    if (bias) {
#pragma unroll
      for (int i = 0; i < kPerRow; i += 2) {
        const float2 terms = __ldg(reinterpret_cast<const float2*>(bias + column(0)) + offset(i) / 2);
        at(0, i) += terms.x;
        at(1, i) += terms.x;
        at(0, i + 1) += terms.y;
        at(1, i + 1) += terms.y;
      }
    }
    if (first_column + kTileColumns > vocabulary) {
#pragma unroll
      for (int i = 0; i < kPerRow; ++i) {
        if (column(i) >= vocabulary) at(0, i) = at(1, i) = -INFINITY;
      }
    }
  }

  // Rounds the values to T and writes them to the matrix `out`, a box at a time.
  template <typename T>
  KILN_DEVICE void store(const CUtensorMap& out, StoreBuffer& buffer, uint64_t policy) const {
    const int buffer_row = lane() % kWarpRows;
#pragma unroll
    for (int box = 0; box < kTileColumns / kBoxColumns; ++box) {
      if (lane() == 0) wait_for_stored_boxes();
      __syncwarp();
#pragma unroll
      for (int step = 0; step < kBoxColumns / 16; ++step) {
        const float* v = values + box * kBoxColumns / 2 + step * 8;
        const int swizzled = (2 * step + lane() / kWarpRows) ^ (buffer_row % 8);
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                         shared_address(&buffer.elements[buffer_row][8 * swizzled])),
                     "r"(T::pack(v[0], v[1])), "r"(T::pack(v[2], v[3])), "r"(T::pack(v[4], v[5])),
                     "r"(T::pack(v[6], v[7]))
                     : "memory");
      }
      asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
      __syncwarp();
      if (lane() == 0) store_box(&buffer, out, first_row, first_column + box * kBoxColumns, policy);
    }
  }
};

}  // namespace kiln::sm90
