// Writes a row's logp, statistics and entropy, by the rules for ignored rows and bad ids.
#pragma once

#include "ids.cuh"
#include "softmax.cuh"

namespace kiln {

// Whether the row's result needs none of its logits. If so, the threads below kLanes store it.
KILN_DEVICE bool settle_unread(const Forward& forward, int64_t row, int64_t vocabulary, int thread) {
  const int count = ids_per_row(forward);
  const int64_t id = forward.ids[row * count];
  const bool masked = forward.mask && !forward.mask[row];
  if (!masked && id != forward.ignore_index && id >= 0 && id < vocabulary) return false;
  const bool skipped = masked || is_ignored(forward.ids, row, count, forward.ignore_index);
  if (!skipped && forward.id_count) return false;
  if (thread >= kLanes) return true;
#pragma unroll 1
  for (int i = thread; i < count; i += kLanes) {
    forward.logp[row * count + i] = skipped ? 0 : NAN;
    if (forward.picked) forward.picked[row * count + i] = 0;
  }
  if (thread == 0) {
    if (forward.stats) forward.stats[row] = {0, skipped ? kSkipped : NAN, 0, 0};
    if (forward.entropy) forward.entropy[row] = skipped ? 0 : NAN;
  }
  return true;
}

// A warp, in which every lane has the row's softmax, stores the results. `picked` is the capped logit of a single id.
// `picked_at(index, id)` returns that of one among several, where `index` is its place in the ids.
template <bool kEntropy, typename PickedAt>
KILN_DEVICE void write_row(const Forward& forward, int64_t row, int64_t vocabulary, const Softmax<kEntropy>& softmax,
                           float picked, float scale, PickedAt picked_at) {
  const int lane = threadIdx.x % kLanes;
  // The lanes' sums differ in the last bit if a compiler fuses a product into their first addition.
  const float log_sum = logf(forward.id_count ? from_first_lane(softmax.sum) : softmax.sum);
  const auto logp = [&](float logit) { return fmaf(logit - softmax.max, scale, -log_sum); };
#pragma unroll 1
  for (int i = lane; i < forward.id_count; i += kLanes) {
    const int64_t index = row * forward.id_count + i, id = forward.ids[index];
    const bool ignored = id == forward.ignore_index;
    const float logit = ignored ? 0 : id >= 0 && id < vocabulary ? picked_at(index, id) : NAN;
    forward.logp[index] = ignored ? 0 : logp(logit);
    if (forward.picked) forward.picked[index] = logit;
  }
  if (lane != 0) return;
  const float mean = kEntropy ? softmax.moment * kLn2 / softmax.sum : 0;
  if (!forward.id_count) forward.logp[row] = logp(picked);
  if (forward.stats) forward.stats[row] = {softmax.max, softmax.sum, picked, mean};
  if (kEntropy && forward.entropy) forward.entropy[row] = log_sum - mean;
}

}  // namespace kiln
