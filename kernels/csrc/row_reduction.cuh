// One thread's share of a row's softmax. The kernels differ in how the row's logits reach the threads.
#pragma once

#include "results.cuh"

namespace kiln {

constexpr int kVectorsPerStep = 4;

// Small logits are marked as the first to leave the L2 cache, so that reading them does not wait for earlier results
// to be written back. On Hopper that gains up to a tenth, but it loses 4% on much larger logits.
__host__ KILN_DEVICE bool should_evict_first(const Rows& logits) {
  return logits.count * row_bytes(logits) <= 256 << 20;
}

// Lives in shared memory.
template <int kWarps>
struct WarpTotals {
  float max[kWarps];
  float sum[kWarps];
  float moment[kWarps];
};

template <typename T, Extras kExtras>
struct RowReduction {
  static constexpr bool kEntropy = kExtras != Extras::kNone;

  const typename T::Bits* start;
  Softmax<kEntropy> softmax;
  Softcap cap;
  float scale;
  uint32_t picked;

  KILN_DEVICE RowReduction(const Forward& forward, int64_t row, const typename T::Bits* start)
      : start(start),
        cap(forward.scaling),
        scale(scale_of(forward.scaling, row)),
        picked(forward.id_count ? 0 : start[forward.ids[row]]) {}

  // A single element stays as it was loaded until it is needed, so that the vectors' loads do not wait for it.
  KILN_DEVICE float capped(uint32_t bits) const {
    keep_here(bits);
    return kExtras == Extras::kAll ? cap(T::get(bits, 0)) : T::get(bits, 0);
  }

  KILN_DEVICE void add_element(uint32_t bits) { softmax.merge(capped(bits), 1, 0, scale * kLog2E); }

  KILN_DEVICE void add(const Vector (&vectors)[kVectorsPerStep], Turn turn, int available) {
    if constexpr (kExtras == Extras::kAll) {
      softmax.template add_capped<T>(vectors, turn, available, cap, scale * kLog2E);
    } else if (available > 2 * turn.threads) {
      softmax.template add<T>(vectors, scale * kLog2E);
    } else {  // the other vectors are padding, which would only add zeros
      softmax.template add<T>({vectors[0], vectors[1]}, scale * kLog2E);
    }
  }

  KILN_DEVICE void merge_lanes() { softmax.merge_warp(scale * kLog2E); }

  template <int kWarps>
  KILN_DEVICE void publish(WarpTotals<kWarps>& totals, int warp) const {
    if (threadIdx.x % kLanes != 0) return;
    totals.max[warp] = softmax.max;
    totals.sum[warp] = softmax.sum;
    if (kEntropy) totals.moment[warp] = softmax.moment;
  }

  // One warp replaces its own softmax with that of all the row's `warps`.
  template <int kWarps>
  KILN_DEVICE void collect(const WarpTotals<kWarps>& totals, int warps) {
    const int lane = threadIdx.x % kLanes;
    softmax = {};
    if (lane < warps) softmax = {totals.max[lane], totals.sum[lane], kEntropy ? totals.moment[lane] : 0};
    for (int warp = lane + kLanes; kWarps > kLanes && warp < warps; warp += kLanes) {
      softmax.merge(totals.max[warp], totals.sum[warp], kEntropy ? totals.moment[warp] : 0, scale * kLog2E);
    }
    merge_lanes();
  }

  KILN_DEVICE void write(const Forward& forward, int64_t row, int64_t vocabulary) const {
    const auto picked_at = [&](int64_t, int64_t id) { return capped(start[id]); };
    write_row(forward, row, vocabulary, softmax, capped(picked), scale, picked_at);
  }
};

}  // namespace kiln
