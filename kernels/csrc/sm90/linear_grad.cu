// linear_logp's backward pass on Hopper: logits are multiplied again and leave as their gradient.
#include "sm90/product.cuh"
#include "softmax.cuh"

namespace kiln::sm90 {

struct DifferentiateTile {
  Output out;
  Backward backward;

  struct Inputs {
    int64_t id;
    RowStats stats;
    float grad_logp;
  };

  struct Row {
    RowGradient gradient;
    int place;
  };

  KILN_DEVICE Inputs fetch(int row) const { return {backward.ids[row], backward.stats[row], backward.grad_logp[row]}; }

  KILN_DEVICE Row prepare(const Inputs& inputs, int first_column) const {
    const RowGradient gradient(inputs.stats, inputs.grad_logp, backward.scale);
    return {gradient, gradient.is_zero ? -1 : place_in_tile(inputs.id - backward.first_column, first_column)};
  }

  template <typename T>
  KILN_DEVICE void finish(const Fragment& logits, const Row& owned) const {
    RowGradient gradients[2] = {owned.gradient, owned.gradient};
    int places[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      gradients[half].max = logits.from_owner(half, owned.gradient.max);
      gradients[half].factor = logits.from_owner(half, owned.gradient.factor);
      gradients[half].at_id = logits.from_owner(half, owned.gradient.at_id);
      gradients[half].is_zero = logits.from_owner<int>(half, owned.gradient.is_zero);
      places[half] = logits.from_owner(half, owned.place);
    }
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
#pragma unroll
        for (int i = strip * Fragment::kPerStrip; i < (strip + 1) * Fragment::kPerStrip; ++i) {
          const float value = gradients[half].elsewhere(logits.at(half, i));
          logits.at(half, i) = gradients[half].is_zero ? 0 : value;
        }
      }
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        if (logits.holds(places[half])) logits.set_in_strip(strip, half, places[half], gradients[half].at_id);
      }
      logits.store<T>(strip, 0, out);
      logits.store<T>(strip, 1, out);
    }
  }
};

void linear_grad(const Linear& linear, const Backward& backward, Stream stream) {
  const Output out{backward.out, backward.out_stride, linear.rows};
  launch_product("sm90 linear_grad", linear, DifferentiateTile{out, backward}, stream);
}

}  // namespace kiln::sm90
