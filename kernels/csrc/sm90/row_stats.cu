// logp's forward pass on Hopper: the copy engine streams a row through a ring in shared memory.
#include "sm90/barrier.cuh"
#include "softmax.cuh"

namespace kiln::sm90 {

constexpr int kThreads = 256;
constexpr int kVectorsPerThread = 4;
constexpr int kStages = 3;
constexpr int kBlocksPerSm = 4;
constexpr int kStep = kThreads * kVectorsPerThread;

struct RowRing {
  struct alignas(kLineBytes) {
    Vector vectors[kStep + 1];  // a misaligned body straddles one more
  } stages[kStages];
  Barrier filled[kStages];
};

template <typename T>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    row_stats_kernel(int64_t first_row, Rows logits, Forward forward) {
  extern __shared__ RowRing row_ring[];
  RowRing& ring = row_ring[0];
  const int64_t row = first_row + blockIdx.x;
  if (settle_unread(forward, row, logits.width, threadIdx.x == 0)) return;

  const auto* start = row_start<T>(logits, row);
  const RowSplit<T> split(start, logits.width);
  const auto fill = [&](int stage, int64_t first) {
    if (first >= split.vectors) return;
    const int count = split.available(first, kStep) + (split.shift != 0);
    bulk_load(ring.stages[stage].vectors, split.aligned + first, count * sizeof(Vector), ring.filled[stage]);
  };
  if (threadIdx.x == 0) {
    for (Barrier& barrier : ring.filled) barrier.init(1);
    publish_barriers();
    for (int stage = 0; stage < kStages; ++stage) fill(stage, stage * kStep);
  }
  __syncthreads();

  const float rate = forward.scale * kLog2E;
  const float picked = load<T>(start + forward.ids[row]);
  const float edge = threadIdx.x < split.edge_count ? load<T>(start + split.edge_column(threadIdx.x)) : -INFINITY;

  Softmax softmax;
  int stage = 0;
  uint32_t parity = 0;
  for (int64_t first = 0; first < split.vectors; first += kStep) {
    Vector vectors[kVectorsPerThread];
    ring.filled[stage].wait(parity);
    load_vectors<T, kThreads>(ring.stages[stage].vectors, split.shift, split.available(first, kStep), vectors);
    __syncthreads();
    if (threadIdx.x == 0) fill(stage, first + kStages * kStep);
    softmax.add<T>(vectors, rate);
    if (++stage == kStages) {
      stage = 0;
      parity ^= 1;
    }
  }
  softmax.merge(edge, 1, rate);
  softmax.merge_block<kThreads>(rate);
  if (threadIdx.x == 0) write_row(forward, row, softmax, picked);
}

void row_stats(const Rows& logits, const Forward& forward, Stream stream) {
  visit_dtype(logits.dtype, [&](auto type) {
    const auto kernel = row_stats_kernel<decltype(type)>;
    allow_shared_bytes(kernel, sizeof(RowRing), stream);
    launch("sm90 row_stats", kernel, logits.count, kThreads, sizeof(RowRing), stream, logits, forward);
  });
}

}  // namespace kiln::sm90
