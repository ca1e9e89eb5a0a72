// kiln_ops._native. Tensors arrive as addresses in tuples that kiln_ops.backends.abi builds, so the
// module depends on no version of torch.
#include <pybind11/pybind11.h>

#include <stdexcept>

#include "kernels.h"

namespace py = pybind11;

namespace kiln {
namespace {

// Reads a tuple from left to right, each item as the type of the field that it initialises.
class Fields {
 public:
  explicit Fields(const py::tuple& items) : items_(items) {}

  template <typename T>
  operator T() {
    const py::object item = items_[next_++];
    if constexpr (std::is_pointer_v<T>) {
      return reinterpret_cast<T>(item.cast<uintptr_t>());
    } else if constexpr (std::is_enum_v<T>) {
      return static_cast<T>(item.cast<int>());
    } else {
      return item.cast<T>();
    }
  }

  py::object object() { return items_[next_++]; }

 private:
  const py::tuple& items_;
  size_t next_ = 0;
};

template <typename T>
T parse(Fields next);

template <>
[[maybe_unused]] Stream parse(Fields next) {
  return {.device = next, .handle = next};
}

// The tuple holds the `new_empty` method of an fp32 tensor. The new tensors live until the launcher returns, and torch
// lends their memory again only to later work on the same stream.
template <>
[[maybe_unused]] Allocate parse(Fields next) {
  return [new_empty = next.object(), held = py::list()](int64_t bytes) mutable {
    const py::object tensor = new_empty((bytes + sizeof(float) - 1) / sizeof(float));
    held.append(tensor);
    return reinterpret_cast<char*>(tensor.attr("data_ptr")().cast<uintptr_t>());
  };
}

template <>
[[maybe_unused]] Rows parse(Fields next) {
  Rows rows{.data = next, .dtype = next, .rank = next, .count = 1, .width = next};
  if (rows.rank < 1 || rows.rank > kMaxRank) throw std::invalid_argument("kiln_ops: unsupported number of strides");
  for (int axis = 0; axis < rows.rank; ++axis) {
    rows.sizes[axis] = next;
    rows.strides[axis] = next;
    rows.count *= rows.sizes[axis];
  }
  return rows;
}

[[maybe_unused]] Scaling parse_scaling(Fields& next) {
  Scaling scaling{.scale = next, .temperatures = next, .softcap = next};
  scaling.inverse_softcap = scaling.softcap == 0 ? 0 : 1 / scaling.softcap;
  return scaling;
}

template <>
[[maybe_unused]] Forward parse(Fields next) {
  return {.ids = next,
          .mask = next,
          .ignore_index = next,
          .scaling = parse_scaling(next),
          .logp = next,
          .stats = next,
          .entropy = next,
          .id_count = next,
          .picked = next};
}

template <>
[[maybe_unused]] Backward parse(Fields next) {
  return {.ids = next,
          .stats = next,
          .grad_logp = next,
          .grad_entropy = next,
          .scaling = parse_scaling(next),
          .first_column = next,
          .several = {.count = next, .ignore_index = next, .columns = next, .picked = next, .totals = next}};
}

template <>
[[maybe_unused]] RatioKl parse(Fields next) {
  return {.policy = next,
          .ref = next,
          .old_logp = next,
          .count = next,
          .scaling = parse_scaling(next),
          .ratio = next,
          .kl = next,
          .kl_slope = next};
}

template <>
[[maybe_unused]] Rescale parse(Fields next) {
  return {.data = next, .dtype = next, .count = next, .factor = next};
}

template <>
[[maybe_unused]] ScaleRows parse(Fields next) {
  return {.in = next,
          .out = next,
          .dtype = next,
          .rows = next,
          .width = next,
          .in_stride = next,
          .grad_logp = next,
          .factors = next};
}

template <>
[[maybe_unused]] Linear parse(Fields next) {
  return {.hidden = next,
          .weight = next,
          .bias = next,
          .dtype = next,
          .rows = next,
          .vocabulary = next,
          .hidden_size = next,
          .hidden_stride = next,
          .weight_stride = next};
}

template <>
[[maybe_unused]] LinearOptions parse(Fields next) {
  return {.kept = next, .factors = next, .pick_columns = next, .picked = next, .picks = next, .order = next};
}

[[maybe_unused]] TokenIds parse_tokens(Fields& next) {
  return {.ids = next, .rows = next, .per_row = next, .ignore_index = next};
}

template <>
[[maybe_unused]] RowOrder parse(Fields next) {
  return {.tokens = parse_tokens(next), .order = next};
}

template <>
[[maybe_unused]] TokenSum parse(Fields next) {
  return {.tokens = parse_tokens(next), .values = next, .sign = next, .is_mean = next, .result = next, .slopes = next};
}

template <typename>
using Tuple = const py::tuple&;

template <typename... Args>
void bind(py::module_& module, const char* name, void (*launcher)(Args...)) {
  module.def(name, [launcher](Tuple<Args>... args) { launcher(parse<std::decay_t<Args>>(Fields(args))...); });
}

}  // namespace
}  // namespace kiln

PYBIND11_MODULE(_native, module) {
  using namespace kiln;
  module.attr("PLATFORM") = KILN_PLATFORM;
  module.attr("ARCHITECTURES") = KILN_ARCHITECTURES;
  module.attr("HAS_SM90") = static_cast<bool>(KILN_HAS_SM90);
  module.attr("MAX_RANK") = kMaxRank;
  module.attr("MAX_IDS") = KILN_HAS_SYCL ? 0 : kMaxIds;
  module.attr("TILE_COLUMNS") = kTileColumns;
#if KILN_HAS_GPU
  bind(module, "native_row_stats", native::row_stats);
  bind(module, "native_logits_grad", native::logits_grad);
  bind(module, "native_ratio_kl", native::ratio_kl);
#endif
#if KILN_HAS_SYCL
  module.attr("ONEAPI_VERSION") = KILN_ONEAPI_VERSION;
  module.def("xpu_cpu_queue", xpu::cpu_queue);
  bind(module, "xpu_wait", xpu::wait);
#elif KILN_HAS_GPU
  bind(module, "native_rescale", native::rescale);
  bind(module, "native_scale_rows", native::scale_rows);
#endif
#if KILN_HAS_SM90
  bind(module, "sm90_row_stats", sm90::row_stats);
  bind(module, "sm90_linear_stats", sm90::linear_stats);
  bind(module, "sm90_linear_grad", sm90::linear_grad);
  bind(module, "sm90_order_rows", sm90::order_rows);
  bind(module, "sm90_sum_tokens", sm90::sum_tokens);
#endif
}
