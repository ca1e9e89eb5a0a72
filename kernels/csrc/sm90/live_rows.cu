// Puts the rows that are not ignored first, so that a product can stop after them. Their number stays on the GPU.
#include "ids.cuh"
#include "rows.cuh"

namespace kiln::sm90 {

constexpr int kOrderThreads = 1024;
constexpr int kGatherThreads = 128;

// One block, in which each thread takes a run of consecutive rows.
__global__ void __launch_bounds__(kOrderThreads) order_rows_kernel(int64_t, TokenIds tokens, int64_t* order) {
  __shared__ int live_in_warp[kOrderThreads / kLanes];
  const int warp = threadIdx.x / kLanes, lane = threadIdx.x % kLanes;
  const int rows = tokens.rows, run = ceil_div(rows, kOrderThreads);
  const int first = min(static_cast<int>(threadIdx.x) * run, rows), last = min(first + run, rows);

  int own = 0;
  for (int row = first; row < last; ++row) own += is_live(tokens, row);
  int through_own = own;
  for (int distance = 1; distance < kLanes; distance *= 2) {
    const int below = __shfl_sync(0xffffffffu, through_own, lane - distance);
    if (lane >= distance) through_own += below;
  }
  if (lane == kLanes - 1) live_in_warp[warp] = through_own;
  __syncthreads();

  int live_before = through_own - own, live = 0;
  for (int other = 0; other < kOrderThreads / kLanes; ++other) {
    if (other < warp) live_before += live_in_warp[other];
    live += live_in_warp[other];
  }
  for (int row = first; row < last; ++row) order[is_live(tokens, row) ? live_before++ : live + row - live_before] = row;
  if (threadIdx.x == 0) order[rows] = live;
}

struct Gathered {
  const int64_t* order;
  void* hidden;
  int64_t* ids;
  float* temperatures;
};

// A block copies one row. The hidden states of an ignored row are not needed.
__global__ void __launch_bounds__(kGatherThreads)
    gather_rows_kernel(int64_t first_row, Linear linear, Forward forward, Gathered live) {
  const int64_t row = first_row + blockIdx.x, source = live.order[row];
  const int count = ids_per_row(forward);
  for (int i = threadIdx.x; i < count; i += kGatherThreads) live.ids[row * count + i] = forward.ids[source * count + i];
  if (threadIdx.x == 0 && forward.scaling.temperatures) live.temperatures[row] = forward.scaling.temperatures[source];
  if (row >= live.order[linear.rows]) return;

  constexpr int kPerVector = RowSplit<BFloat16>::kPerVector;
  const int vectors = linear.hidden_size / kPerVector;
  const auto* __restrict__ in = static_cast<const Vector*>(linear.hidden) + source * linear.hidden_stride / kPerVector;
  auto* __restrict__ out = static_cast<Vector*>(live.hidden) + row * vectors;
#pragma unroll 4
  for (int i = threadIdx.x; i < vectors; i += kGatherThreads) out[i] = load_whole(in + i);
}

void order_rows(const RowOrder& request, Stream stream) {
  launch("sm90 order_rows", order_rows_kernel, 1, kOrderThreads, 0, stream, request.tokens, request.order);
}

void gather_rows(Linear& linear, Forward& forward, const int64_t* order, const Allocate& allocate, Stream stream) {
  const int64_t rows = linear.rows, hidden_bytes = rows * linear.hidden_size * sizeof(uint16_t);
  const int64_t id_count = rows * ids_per_row(forward);
  char* hidden = allocate(hidden_bytes + id_count * sizeof(int64_t) + rows * sizeof(float));
  auto* ids = reinterpret_cast<int64_t*>(hidden + hidden_bytes);
  const Gathered gathered{order, hidden, ids, reinterpret_cast<float*>(ids + id_count)};
  launch("sm90 gather_rows", gather_rows_kernel, rows, kGatherThreads, 0, stream, linear, forward, gathered);
  linear.hidden = hidden;
  linear.hidden_stride = linear.hidden_size;
  forward.ids = ids;
  if (forward.scaling.temperatures) forward.scaling.temperatures = gathered.temperatures;
}

}  // namespace kiln::sm90
