#include <Python.h>

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

#include "saxpy.h"

namespace {

at::Tensor checked_output(const at::Tensor& x, const at::Tensor& y) {
  TORCH_CHECK(x.sizes() == y.sizes(), "x and y differ in shape");
  TORCH_CHECK(x.device() == y.device(), "x and y are on different devices");
  TORCH_CHECK(x.scalar_type() == at::kFloat && y.scalar_type() == at::kFloat, "x and y must be float32");
  return at::empty(x.sizes(), x.options());
}

at::Tensor on_cpu(double a, const at::Tensor& x, const at::Tensor& y) {
  return checked_output(x, y).copy_(y).add_(x, a);
}

at::Tensor on_gpu(double a, const at::Tensor& x, const at::Tensor& y) {
  at::Tensor out = checked_output(x, y);
  const c10::cuda::CUDAGuard guard(x.device());
  const at::Tensor dense_x = x.contiguous(), dense_y = y.contiguous();
  C10_CUDA_CHECK(launch_saxpy(a, dense_x.data_ptr<float>(), dense_y.data_ptr<float>(), out.data_ptr<float>(),
                              out.numel(), c10::cuda::getCurrentCUDAStream()));
  return out;
}

}  // namespace

TORCH_LIBRARY(saxpy, library) {
  library.def("saxpy(float a, Tensor x, Tensor y) -> Tensor");
  library.impl("saxpy", c10::DispatchKey::CPU, on_cpu);
  library.impl("saxpy", c10::DispatchKey::CUDA, on_gpu);
}

// Importing this empty module registers the operator.
PyMODINIT_FUNC PyInit__C() {
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1, nullptr};
  return PyModule_Create(&module);
}
