// The running softmax that every forward kernel keeps.
#pragma once

#include <cfloat>
#include <cmath>

#include "rows.cuh"
#include "scaling.cuh"

namespace kiln {

// `rate` is log2(e) / temperature throughout. The maximum is subtracted before scaling, which keeps
// rows right that are filled with the lowest finite number.
//
// The moment only reads the values that make up the sum, and never a product that the compiler may fuse into an
// addition. That is why logp has the same bits with and without the entropy.
template <bool kEntropy>
struct Softmax {
  float max = -FLT_MAX;  // finite, so that a logit of -inf adds 0 and not NaN
  float sum = 0;         // of the weights
  float moment = 0;      // the sum of weight * log2(weight)

  KILN_DEVICE float exponent(float logit, float rate) const { return (logit - max) * rate; }
  KILN_DEVICE float weight(float logit, float rate) const { return fast_exp2(exponent(logit, rate)); }

  // Returns the weight of a logit that is no greater than `max`. The caller adds it to the sum, in an order of its own.
  KILN_DEVICE float weigh(float logit, float rate, float& partial_moment) const {
    const float result = weight(logit, rate);
    if (kEntropy) partial_moment = fmaf(result, finite_exponent(exponent(logit, rate)), partial_moment);
    return result;
  }

  KILN_DEVICE void raise_max(float candidate, float rate) {
    const float previous = max;
    max = fmaxf(max, candidate);
    if (kEntropy) moment = weight(previous, rate) * fmaf(finite_exponent(exponent(previous, rate)), sum, moment);
    sum *= weight(previous, rate);
  }

  KILN_DEVICE void merge(float other_max, float other_sum, float other_moment, float rate) {
    raise_max(other_max, rate);
    merge_lower(other_max, other_sum, other_moment, rate);
  }

  // `other_max` must be no greater than `max`.
  KILN_DEVICE void merge_lower(float other_max, float other_sum, float other_moment, float rate) {
    const float share = weight(other_max, rate);
    if (kEntropy) moment += share * fmaf(finite_exponent(exponent(other_max, rate)), other_sum, other_moment);
    sum = fmaf(other_sum, share, sum);
  }

  template <typename T, int kCount>
  KILN_DEVICE void add(const Vector (&vectors)[kCount], float rate) {
    uint32_t top = vectors[0].words[0];
#pragma unroll
    for (int i = 1; i < 4 * kCount; ++i) top = T::max(top, vectors[i / 4].words[i % 4]);
    raise_max(fmaxf(T::get(top, 0), T::get(top, T::kPerWord - 1)), rate);

    float sums[4], moments[2] = {0, 0};
#pragma unroll
    for (int i = 0; i < 4 * kCount; ++i) {
      const uint32_t word = vectors[i / 4].words[i % 4];
      float term = weigh(T::get(word, 0), rate, moments[0]);
      if (T::kPerWord == 2) term += weigh(T::get(word, 1), rate, moments[1]);
      sums[i % 4] = i < 4 ? term : sums[i % 4] + term;
    }
    sum += (sums[0] + sums[1]) + (sums[2] + sums[3]);
    if (kEntropy) moment += moments[0] + moments[1];
  }

  // Adds what `load_vectors` gave. Its padding is left out, since the cap would turn that -inf into a finite logit.
  template <typename T, int kCount>
  KILN_DEVICE void add_capped(const Vector (&vectors)[kCount], Turn turn, int available, Softcap cap, float rate) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (i * turn.threads + turn.thread >= available) break;
      Vector capped[T::kPerWord];
#pragma unroll
      for (int j = 0; j < 4 * T::kPerWord; ++j) {
        capped[j / 4].words[j % 4] = __float_as_uint(cap(T::get(vectors[i].words[j % 4], j / 4)));
      }
      add<Float32>(capped, rate);
    }
  }

  KILN_DEVICE void merge_warp(float rate) {
    raise_max(warp_max(max), rate);
    sum = warp_sum(sum);
    if (kEntropy) moment = warp_sum(moment);
  }
};

}  // namespace kiln
