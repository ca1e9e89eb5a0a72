// linear_logp's backward pass on Hopper: logits are multiplied again and leave as their gradient.
#include "sm90/product.cuh"
#include "softmax.cuh"

namespace kiln::sm90 {

struct DifferentiateTile {
  CUtensorMap out;
  Backward backward;
  int rows;
  int policy;

  struct Row {
    int64_t id;
    RowStats stats;
    float grad_logp;
  };

  KILN_DEVICE Row prefetch(int row) const {
    row = min(row, rows - 1);  // the store clips the rows past the end
    return {backward.ids[row], backward.stats[row], backward.grad_logp[row]};
  }

  template <typename T>
  KILN_DEVICE void finish(const Fragment& logits, const Row (&prefetched)[2], StoreBuffer& buffer) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Row& row = prefetched[half];
      const RowGradient gradient(row.stats, row.grad_logp, backward.scale);
#pragma unroll
      for (int i = 0; i < Fragment::kPerRow; ++i) {
        const float value = gradient.elsewhere(logits.at(half, i));
        logits.at(half, i) = gradient.is_zero ? 0 : value;
      }
      const int64_t id = row.id - backward.first_column;
      if (!gradient.is_zero && logits.holds(id)) logits.set(half, id, gradient.at_id);
    }
    logits.store<T>(out, buffer, cache_policy(policy));
  }
};

void linear_grad(const Linear& linear, const Backward& backward, Stream stream) {
  activate(stream);
  const CUtensorMap out = tensor_map(backward.out, linear.rows, linear.vocabulary, backward.out_stride, kWarpRows);
  launch_product("sm90 linear_grad", linear, DifferentiateTile{out, backward, linear.rows, knob("SP", 0)}, stream);
}

}  // namespace kiln::sm90
