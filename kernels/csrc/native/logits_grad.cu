// logp's backward pass for any GPU: one read and one write of each logit, a piece of a row to a block.
#include "softmax.cuh"

namespace kiln::native {

constexpr int kThreads = 256;
constexpr int kLoadsInFlight = 4;
constexpr int kBlocksPerSm = 4;
constexpr int kSteps = 2;
constexpr int kStep = kThreads * kLoadsInFlight;
constexpr int kPiece = kSteps * kStep;

template <typename T>
KILN_DEVICE uint4 gradient_of(const Vector& logits, const RowGradient& gradient) {
  const auto word = [&](int i) {
    return T::pack(gradient.elsewhere(T::get(logits.words[i], 0)), gradient.elsewhere(T::get(logits.words[i], 1)));
  };
  return make_uint4(word(0), word(1), word(2), word(3));
}

template <typename T>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    logits_grad_kernel(int64_t first_block, Rows logits, Backward backward, int64_t pieces_per_row) {
  using Split = RowSplit<T>;
  const int64_t block = first_block + blockIdx.x;
  const int64_t row = block / pieces_per_row;
  const int64_t first = block % pieces_per_row * kPiece;
  const RowGradient gradient(backward.stats[row], backward.grad_logp[row], backward.scale);
  const int64_t id = backward.ids[row] - backward.first_column;

  // The body starts on a cache line of the output; the loads absorb any misalignment.
  const auto* in = row_start<T>(logits, row);
  auto* out = static_cast<typename T::Bits*>(backward.out) + row * backward.out_stride;
  const int to_line = -reinterpret_cast<uintptr_t>(out) % kLineBytes / sizeof(*out);
  const Split split(in, logits.width, to_line < Split::kPerVector ? to_line + Split::kPerLine : to_line);
  auto* body = reinterpret_cast<uint4*>(out + split.head) + first;
  const int count = split.available(first, kPiece);

  if (gradient.is_zero) {
    for (int index = threadIdx.x; index < count; index += kThreads) body[index] = make_uint4(0, 0, 0, 0);
  } else {
#pragma unroll 1
    for (int done = 0; done < count; done += kStep) {
      Vector vectors[kLoadsInFlight];
      load_vectors<T, kThreads>(split.aligned + first + done, split.shift, count - done, vectors);
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        const int index = done + i * kThreads + threadIdx.x;
        if (index < count) body[index] = gradient_of<T>(vectors[i], gradient);
      }
    }
    // The thread that wrote the id's vector corrects it, so the two stores stay in order.
    const int64_t place = id - split.head - first * Split::kPerVector;
    if (place >= 0 && place < count * Split::kPerVector && place / Split::kPerVector % kThreads == threadIdx.x) {
      asm volatile("" ::: "memory");  // they alias through different types
      store<T>(out + id, gradient.at_id);
    }
  }

  if (first == 0 && threadIdx.x < split.edge_count) {
    const int64_t column = split.edge_column(threadIdx.x);
    float value = 0;
    if (!gradient.is_zero) value = column == id ? gradient.at_id : gradient.elsewhere(load<T>(in + column));
    store<T>(out + column, value);
  }
}

void logits_grad(const Rows& logits, const Backward& backward, Stream stream) {
  visit_dtype(logits.dtype, [&](auto type) {
    using T = decltype(type);
    const int64_t pieces_per_row = ceil_div<int64_t>(logits.width, kPiece * RowSplit<T>::kPerVector);
    launch("native logits_grad", logits_grad_kernel<T>, logits.count * pieces_per_row, kThreads, 0, stream, logits,
           backward, pieces_per_row);
  });
}

}  // namespace kiln::native
