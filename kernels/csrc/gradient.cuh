// The gradient of a row's logp and entropy with respect to its logits.
#pragma once

#include "scaling.cuh"

namespace kiln {

struct RowUpstream {
  RowStats stats;
  float scale;
  float grad_logp;
  float grad_entropy;
};

KILN_DEVICE int64_t fetch_id(const Backward& backward, int64_t row) { return backward.ids ? backward.ids[row] : -1; }

template <Extras kExtras>
KILN_DEVICE RowUpstream fetch_upstream(const Backward& backward, int64_t row) {
  const bool has_entropy = kExtras != Extras::kNone && backward.grad_entropy;
  return {backward.stats[row], scale_of(backward.scaling, row), backward.grad_logp[row],
          has_entropy ? backward.grad_entropy[row] : 0};
}

// For scaled logits z and probabilities p, d logp / dz is onehot - p, and d entropy / dz is -p * (z - E[z]).
// Away from the id, their weighted sum is exp2(e) * (factor + tilt * e), where e = (logit - max) * rate.
template <Extras kExtras>
struct RowGradient {
  float max;
  float rate;
  float factor;
  float tilt = 0;
  float at_id;
  bool is_zero;  // even where the logits are NaN

  KILN_DEVICE RowGradient(const RowUpstream& row, const Softcap& cap) {
    const RowStats& stats = row.stats;
    const float grad = row.grad_logp * row.scale;
    is_zero = stats.sum == kSkipped || (row.grad_logp == 0 && row.grad_entropy == 0);
    max = stats.max;
    rate = row.scale * kLog2E;
    const float exponent = (stats.picked - max) * rate;
    const float probability = fast_exp2(exponent) / stats.sum;
    factor = -grad / stats.sum;
    at_id = grad * (1 - probability);
    if (kExtras != Extras::kNone) {
      const float grad_entropy = row.grad_entropy * row.scale;
      factor += grad_entropy * stats.mean / stats.sum;
      tilt = -grad_entropy * kLn2 / stats.sum;
      at_id -= grad_entropy * probability * (finite_exponent(exponent) * kLn2 - stats.mean);
    }
    if (kExtras == Extras::kAll) at_id *= cap.slope_at(stats.picked);
  }

  // Under a soft cap, `logit` has been capped already.
  KILN_DEVICE float elsewhere(float logit, const Softcap& cap) const {
    const float exponent = (logit - max) * rate;
    if (kExtras == Extras::kNone) return factor * fast_exp2(exponent);
    const float value = fmaf(tilt, finite_exponent(exponent), factor) * fast_exp2(exponent);
    return kExtras == Extras::kAll ? value * cap.slope_at(logit) : value;
  }
};

}  // namespace kiln
