// logp's forward pass for any GPU: a block streams a row through registers.
#include "softmax.cuh"

namespace kiln::native {

constexpr int kThreads = 256;
constexpr int kLoadsInFlight = 4;
constexpr int kBlocksPerSm = 4;

template <typename T>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    row_stats_kernel(int64_t first_row, Rows logits, Forward forward) {
  constexpr int kStep = kThreads * kLoadsInFlight;
  const int64_t row = first_row + blockIdx.x;
  if (settle_unread(forward, row, logits.width, threadIdx.x == 0)) return;

  const auto* start = row_start<T>(logits, row);
  const RowSplit<T> split(start, logits.width);
  const float rate = forward.scale * kLog2E;
  const float picked = load<T>(start + forward.ids[row]);
  const float edge = threadIdx.x < split.edge_count ? load<T>(start + split.edge_column(threadIdx.x)) : -INFINITY;

  Softmax softmax;
  for (int64_t first = 0; first < split.vectors; first += kStep) {
    Vector vectors[kLoadsInFlight];
    load_vectors<T, kThreads>(split.aligned + first, split.shift, split.available(first, kStep), vectors);
    softmax.add<T>(vectors, rate);
  }
  softmax.merge(edge, 1, rate);
  softmax.merge_block<kThreads>(rate);
  if (threadIdx.x == 0) write_row(forward, row, softmax, picked);
}

void row_stats(const Rows& logits, const Forward& forward, Stream stream) {
  visit_dtype(logits.dtype, [&](auto type) {
    launch("native row_stats", row_stats_kernel<decltype(type)>, logits.count, kThreads, 0, stream, logits, forward);
  });
}

}  // namespace kiln::native
