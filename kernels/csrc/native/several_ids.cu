// The backward pass for K ids a row. Away from the ids, the gradient is that of one id whose upstream gradient is the
// sum of all K. So the usual kernel runs between these two: one takes that sum, and one writes the ids' own columns.
#include "gradient.cuh"
#include "rows.cuh"

namespace kiln::native {

constexpr int kThreads = 128;
constexpr int kRowsPerBlock = kThreads / kLanes;

// A bad id makes its row's gradient NaN, unless the loss leaves that id out.
KILN_DEVICE float upstream_of(const Backward& backward, int64_t index) {
  const float grad = backward.grad_logp[index], picked = backward.several.picked[index];
  if (grad == 0 || backward.ids[index] == backward.several.ignore_index) return 0;
  return picked != picked ? picked : grad;
}

__global__ void __launch_bounds__(kThreads) sum_over_ids_kernel(int64_t first_block, Backward backward, int64_t rows) {
  const int64_t row = (first_block + blockIdx.x) * kRowsPerBlock + threadIdx.x / kLanes;
  if (row >= rows) return;
  const int count = backward.several.count, lane = threadIdx.x % kLanes;
  float total = 0;
  for (int i = lane; i < count; i += kLanes) total += upstream_of(backward, row * count + i);
  total = warp_sum(total);
  if (lane == 0) backward.several.totals[row] = total;
}

// A thread takes one id. Those with equal ids add the same numbers in the same order, so any of them may store last.
template <typename Out>
__global__ void __launch_bounds__(kThreads) write_at_ids_kernel(int64_t first_block, Backward backward, Rows out) {
  const SeveralIds& several = backward.several;
  const int64_t index = (first_block + blockIdx.x) * kThreads + threadIdx.x, row = index / several.count;
  if (row >= out.count) return;
  const int64_t column = several.columns[index], place = column - backward.first_column;
  if (column < backward.first_column || place >= out.width || backward.ids[index] == several.ignore_index) return;

  float grad = 0;
  for (int64_t other = row * several.count; other < (row + 1) * several.count; ++other) {
    if (several.columns[other] == column) grad += upstream_of(backward, other);
  }
  if (grad == 0) return;  // the column already holds its gradient

  const Softcap cap(backward.scaling);
  const float scale = scale_of(backward.scaling, row), logit = several.picked[index];
  const float grad_entropy = backward.grad_entropy ? backward.grad_entropy[row] : 0;
  const RowGradient<Extras::kEntropy> gradient({backward.stats[row], scale, several.totals[row], grad_entropy}, cap);
  const float value = fmaf(grad, scale, gradient.elsewhere(logit, cap));
  auto* start = const_cast<typename Out::Bits*>(row_start<Out>(out, row));
  store<Out>(start + place, cap.limit == 0 ? value : value * cap.slope_at(logit));
}

Backward without_ids(const Backward& backward, int64_t rows, Stream stream) {
  const int64_t blocks = ceil_div<int64_t>(rows, kRowsPerBlock);
  launch("native sum_over_ids", sum_over_ids_kernel, blocks, kThreads, 0, stream, backward, rows);
  Backward rest = backward;
  rest.ids = nullptr;
  rest.grad_logp = backward.several.totals;
  rest.several = {};
  return rest;
}

void write_at_ids(const Backward& backward, const Rows& out, Stream stream) {
  const int64_t blocks = ceil_div<int64_t>(out.count * backward.several.count, kThreads);
  visit_dtype(out.dtype, [&](auto type) {
    launch("native write_at_ids", write_at_ids_kernel<decltype(type)>, blocks, kThreads, 0, stream, backward, out);
  });
}

}  // namespace kiln::native
