// linear_logp's backward pass on Hopper: logits are multiplied again and leave as their gradient.
#include "gradient.cuh"
#include "sm90/product.cuh"

namespace kiln::sm90 {

template <Extras kExtras>
struct DifferentiateTile {
  using Gradient = RowGradient<kExtras>;

  Output out;
  Backward backward;

  struct Inputs {
    int64_t id;
    RowUpstream upstream;
  };

  struct Row {
    Gradient gradient;
    int place;
  };

  KILN_DEVICE Inputs fetch(int row) const { return {fetch_id(backward, row), fetch_upstream<kExtras>(backward, row)}; }

  KILN_DEVICE Row prepare(const Inputs& inputs, int first_column) const {
    const Gradient gradient(inputs.upstream, Softcap(backward.scaling));
    return {gradient, gradient.is_zero ? -1 : place_in_tile(inputs.id - backward.first_column, first_column)};
  }

  KILN_DEVICE void adjust(const Fragment& logits) const {
    if (kExtras == Extras::kAll) logits.apply(Softcap(backward.scaling));
  }

  template <typename T>
  KILN_DEVICE void finish(const Fragment& logits, const Row& owned) const {
    const Softcap cap(backward.scaling);
    Gradient gradients[2] = {owned.gradient, owned.gradient};
    int places[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      gradients[half].max = logits.from_owner(half, owned.gradient.max);
      gradients[half].rate = logits.from_owner(half, owned.gradient.rate);
      gradients[half].factor = logits.from_owner(half, owned.gradient.factor);
      if (kExtras != Extras::kNone) gradients[half].tilt = logits.from_owner(half, owned.gradient.tilt);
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
          const float value = gradients[half].elsewhere(logits.at(half, i), cap);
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

void linear_grad(const Linear& linear, const Backward& backward, const Rows& out, const Allocate& allocate,
                 Stream stream) {
  if (backward.several.count) {
    linear_grad(linear, native::without_ids(backward, linear.rows, stream), out, allocate, stream);
    return native::write_at_ids(backward, out, stream);
  }
  const Output matrix{const_cast<void*>(out.data), out.strides[0], linear.rows};
  visit_extras(backward.grad_entropy, backward.scaling.softcap != 0, [&](auto extras) {
    const DifferentiateTile<decltype(extras)::value> epilogue{matrix, backward};
    launch_product("sm90 linear_grad", linear, nullptr, epilogue, allocate, stream);
  });
}

}  // namespace kiln::sm90
