// The running softmax that every forward kernel keeps, and the rules for ignored rows and bad ids.
#pragma once

#include <cfloat>
#include <cmath>

#include "rows.cuh"

namespace kiln {

// `rate` is log2(e) / temperature throughout. The maximum is subtracted before scaling, which keeps
// rows right that are filled with the lowest finite number.
struct Softmax {
  float max = -FLT_MAX;  // finite, so that a logit of -inf adds 0 and not NaN
  float sum = 0;

  KILN_DEVICE float weight(float logit, float rate) const { return fast_exp2((logit - max) * rate); }

  KILN_DEVICE void raise_max(float candidate, float rate) {
    const float previous = max;
    max = fmaxf(max, candidate);
    sum *= weight(previous, rate);
  }

  KILN_DEVICE void merge(float other_max, float other_sum, float rate) {
    raise_max(other_max, rate);
    sum = fmaf(other_sum, weight(other_max, rate), sum);
  }

  template <typename T, int kCount>
  KILN_DEVICE void add(const Vector (&vectors)[kCount], float rate) {
    uint32_t top = vectors[0].words[0];
#pragma unroll
    for (int i = 1; i < 4 * kCount; ++i) top = T::max(top, vectors[i / 4].words[i % 4]);
    raise_max(fmaxf(T::get(top, 0), T::get(top, T::kPerWord - 1)), rate);

    float sums[4];
#pragma unroll
    for (int i = 0; i < 4 * kCount; ++i) {
      const uint32_t word = vectors[i / 4].words[i % 4];
      float term = weight(T::get(word, 0), rate);
      if (T::kPerWord == 2) term += weight(T::get(word, 1), rate);
      sums[i % 4] = i < 4 ? term : sums[i % 4] + term;
    }
    sum += (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  KILN_DEVICE void merge_warp(float rate) {
    float top = max;
#pragma unroll
    for (int lane = kLanes / 2; lane > 0; lane /= 2) top = fmaxf(top, shuffle_xor(top, lane));
    raise_max(top, rate);
#pragma unroll
    for (int lane = kLanes / 2; lane > 0; lane /= 2) sum += shuffle_xor(sum, lane);
  }

  // Leaves the block's total in thread 0.
  template <int kThreads>
  KILN_DEVICE void merge_block(float rate) {
    constexpr int kWarps = kThreads / kLanes;
    __shared__ float maxima[kWarps], sums[kWarps];
    merge_warp(rate);
    if (threadIdx.x % kLanes == 0) {
      maxima[threadIdx.x / kLanes] = max;
      sums[threadIdx.x / kLanes] = sum;
    }
    __syncthreads();
    if (threadIdx.x >= kLanes) return;
    max = threadIdx.x < kWarps ? maxima[threadIdx.x] : -FLT_MAX;
    sum = threadIdx.x < kWarps ? sums[threadIdx.x] : 0;
    merge_warp(rate);
  }
};

// Whether the row's result needs none of its logits. If so, the one thread that `writes` stores it.
KILN_DEVICE bool settle_unread(const Forward& forward, int64_t row, int64_t vocabulary, bool writes) {
  const int64_t id = forward.ids[row];
  const bool skipped = id == forward.ignore_index || (forward.mask && !forward.mask[row]);
  if (!skipped && id >= 0 && id < vocabulary) return false;
  if (writes) {
    forward.logp[row] = skipped ? 0 : NAN;
    forward.stats[row] = {0, skipped ? kSkipped : NAN, 0};
  }
  return true;
}

KILN_DEVICE void write_row(const Forward& forward, int64_t row, const Softmax& softmax, float picked) {
  forward.logp[row] = (picked - softmax.max) * forward.scale - logf(softmax.sum);
  forward.stats[row] = {softmax.max, softmax.sum, picked};
}

// The gradient of one row's logp with respect to its logits.
struct RowGradient {
  float max;
  float rate;
  float factor;
  float at_id;
  bool is_zero;  // even where the logits are NaN

  KILN_DEVICE RowGradient(RowStats stats, float grad_logp, float scale) {
    const float grad = grad_logp * scale;
    is_zero = stats.sum == kSkipped || grad == 0;
    max = stats.max;
    rate = scale * kLog2E;
    factor = -grad / stats.sum;
    at_id = grad * (1 - fast_exp2((stats.picked - max) * rate) / stats.sum);
  }

  KILN_DEVICE float elsewhere(float logit) const { return factor * fast_exp2((logit - max) * rate); }
};

}  // namespace kiln
