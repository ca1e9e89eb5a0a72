// logp's backward pass for any GPU: one read and one write of each logit, a piece of a row to a block.
#include "gradient.cuh"
#include "rows.cuh"

namespace kiln::native {

constexpr int kMaxThreads = 256;
constexpr int kLoadsInFlight = 4;
constexpr int kBlocksPerSm = 4;
constexpr int kPiece = 2 * kMaxThreads * kLoadsInFlight;

template <typename T, typename Out, Extras kExtras>
__global__ void __launch_bounds__(kMaxThreads, kBlocksPerSm)
    logits_grad_kernel(int64_t first_block, Rows logits, Backward backward, Rows results, int64_t pieces_per_row) {
  static_assert(T::kPerWord == Out::kPerWord);
  using Split = RowSplit<T>;
  const int64_t block = first_block + blockIdx.x;
  const int64_t row = pieces_per_row == 1 ? block : block / pieces_per_row;
  const int64_t first = (block - row * pieces_per_row) * kPiece;
  const int thread = threadIdx.x, threads = blockDim.x;
  const Softcap cap(backward.scaling);
  const RowGradient<kExtras> gradient(fetch_upstream<kExtras>(backward, row), cap);
  const auto elsewhere = [&](float logit) {
    return gradient.elsewhere(kExtras == Extras::kAll ? cap(logit) : logit, cap);
  };
  const int64_t id = fetch_id(backward, row) - backward.first_column;

  // The body starts on a cache line of the output; the loads absorb any misalignment.
  const auto* in = row_start<T>(logits, row);
  auto* out = const_cast<typename Out::Bits*>(row_start<Out>(results, row));
  const int to_line = -reinterpret_cast<uintptr_t>(out) % kLineBytes / sizeof(*out);
  const Split split(in, logits.width, to_line < Split::kPerVector ? to_line + Split::kPerLine : to_line);
  auto* body = reinterpret_cast<uint4*>(out + split.head) + first;
  const int count = split.available(first, kPiece);

  if (gradient.is_zero) {
    for (int index = thread; index < count; index += threads) body[index] = make_uint4(0, 0, 0, 0);
  } else {
#pragma unroll 1
    for (int done = 0; done < count; done += threads * kLoadsInFlight) {
      Vector vectors[kLoadsInFlight];
      load_vectors<T>(split.aligned + first + done, split.shift, {thread, threads}, count - done, vectors);
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        const int index = done + i * threads + thread;
        const auto word = [&](int j) {
          return Out::pack(elsewhere(T::get(vectors[i].words[j], 0)), elsewhere(T::get(vectors[i].words[j], 1)));
        };
        if (index < count) body[index] = make_uint4(word(0), word(1), word(2), word(3));
      }
    }
    // The thread that wrote the id's vector corrects it, so the two stores stay in order.
    const int64_t place = id - split.head - first * Split::kPerVector;
    if (place >= 0 && place < count * Split::kPerVector && (place / Split::kPerVector & (threads - 1)) == thread) {
      asm volatile("" ::: "memory");  // they alias through different types
      store<Out>(out + id, gradient.at_id);
    }
  }

  if (first > 0) return;
#pragma unroll 1
  for (int index = thread; index < split.edge_count; index += threads) {
    const int64_t column = split.edge_column(index);
    float value = 0;
    if (!gradient.is_zero) value = column == id ? gradient.at_id : elsewhere(load<T>(in + column));
    store<Out>(out + column, value);
  }
}

// Returns the size of a row's block, a power of two from `fewest` up. Every thread pays for starting a row, so
// blocks shrink as long as there are enough rows to fill a large GPU.
inline int threads_for(const Rows& rows, int fewest) {
  constexpr int64_t kResidentThreads = 1 << 17;
  int threads = kMaxThreads;
  while (threads > fewest && rows.count * threads > kResidentThreads) threads /= 2;
  return threads;
}

template <typename T, typename Out>
void launch_logits_grad(const Rows& logits, const Backward& backward, const Rows& out, Stream stream) {
  const int64_t pieces_per_row = ceil_div<int64_t>(logits.width, kPiece * RowSplit<T>::kPerVector);
  const int64_t bytes = row_bytes(logits);
  const int threads = threads_for(logits, bytes <= 4096 ? 32 : bytes <= 8192 ? 64 : bytes <= 16384 ? 128 : kMaxThreads);
  visit_extras(backward.grad_entropy, backward.scaling.softcap != 0, [&](auto extras) {
    launch("native logits_grad", logits_grad_kernel<T, Out, decltype(extras)::value>, logits.count * pieces_per_row,
           threads, 0, stream, logits, backward, out, pieces_per_row);
  });
}

void logits_grad(const Rows& logits, const Backward& backward, const Rows& out, Stream stream) {
  if (backward.several.count) {
    native::logits_grad(logits, without_ids(backward, logits.count, stream), out, stream);
    return write_at_ids(backward, out, stream);
  }
  if (logits.dtype == DType::kFloat16 && out.dtype == DType::kBFloat16) {
    return launch_logits_grad<Float16, BFloat16>(logits, backward, out, stream);
  }
  if (logits.dtype != out.dtype) throw std::invalid_argument("kiln_ops: unsupported type for the gradient");
  visit_dtype(logits.dtype,
              [&](auto type) { launch_logits_grad<decltype(type), decltype(type)>(logits, backward, out, stream); });
}

}  // namespace kiln::native
