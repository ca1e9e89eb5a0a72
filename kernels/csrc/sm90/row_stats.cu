// logp's forward pass for long rows on Hopper: the copy engine streams a row through rings in shared memory.
//
// The blocks of a cluster take turns at a row's steps. Memory is faster when fewer rows are read at once, and short
// blocks leave less of the GPU idle at the end. The size of a cluster follows from the row's width alone, so a row sums
// in one order in any batch.
#include "row_reduction.cuh"
#include "sm90/barrier.cuh"

namespace kiln::sm90 {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kLanes;
constexpr int kStages = 2;
template <typename T>
constexpr int kBlocksPerSm = T::kPerWord == 2 ? 5 : 4;  // as many as the registers allow
constexpr int kStep = kThreads * kVectorsPerStep;
constexpr int kMaxBlocksPerRow = 8;
constexpr int64_t kMaxBytesPerBlock = 80 << 10;

struct RowRing {
  struct alignas(kLineBytes) {
    Vector vectors[kStep + 1];  // a misaligned body straddles one more
  } stages[kStages];
  Barrier filled[kStages];
};

template <typename T, Extras kExtras>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm<T>)
    row_stats_kernel(Rows logits, Forward forward, int blocks) {
  __shared__ RowRing ring;
  __shared__ WarpTotals<kMaxBlocksPerRow * kWarps> totals;  // only those of the first block are used
  const int64_t row = cluster_index();
  const int rank = rank_in_cluster(), thread = rank * kThreads + threadIdx.x;
  if (settle_unread(forward, row, logits.width, thread)) return;
  announce_start();

  const auto* start = row_start<T>(logits, row);
  const RowSplit<T> split(start, logits.width);
  const bool evicts_first = should_evict_first(logits);
  const int stride = blocks * kStep;
  const auto fill = [&](int stage, int64_t first) {
    if (first >= split.vectors) return;
    const int bytes = (split.available(first, kStep) + (split.shift != 0)) * sizeof(Vector);
    bulk_load(ring.stages[stage].vectors, split.aligned + first, bytes, ring.filled[stage], evicts_first);
  };
  if (threadIdx.x == 0) {
    for (Barrier& barrier : ring.filled) barrier.init(1);
    publish_barriers();
    for (int stage = 0; stage < kStages; ++stage) fill(stage, rank * kStep + stage * stride);
  }
  __syncthreads();

  const Turn turn{static_cast<int>(threadIdx.x), kThreads};
  RowReduction<T, kExtras> reduction(forward, row, start);
  const uint32_t edge = thread < split.edge_count ? start[split.edge_column(thread)] : 0;
  int stage = 0;
  uint32_t parity = 0;
  for (int64_t first = rank * kStep; first < split.vectors; first += stride) {
    Vector vectors[kVectorsPerStep];
    const int available = split.available(first, kStep);
    ring.filled[stage].wait(parity);
    load_vectors<T>(ring.stages[stage].vectors, split.shift, turn, available, vectors);
    __syncthreads();
    if (threadIdx.x == 0) fill(stage, first + kStages * stride);
    reduction.add(vectors, turn, available);
    if (++stage == kStages) {
      stage = 0;
      parity ^= 1;
    }
  }
  if (thread < split.edge_count) reduction.add_element(edge);

  reduction.merge_lanes();
  wait_for_cluster();  // until the first block has started, and so has its shared memory
  reduction.publish(*in_first_block(&totals), thread / kLanes);
  arrive_in_cluster();
  if (thread >= kLanes) return;
  wait_for_cluster();
  reduction.collect(totals, blocks * kWarps);
  reduction.write(forward, row, logits.width);
}

void row_stats(const Rows& logits, const Forward& forward, Stream stream) {
  // The ring takes a while to fill. It pays sooner for a width that leaves the rows misaligned.
  const int64_t bytes = row_bytes(logits);
  if (bytes <= (bytes % sizeof(Vector) ? 32 << 10 : 128 << 10)) return native::row_stats(logits, forward, stream);

  int blocks = 1;
  while (blocks < kMaxBlocksPerRow && bytes > blocks * kMaxBytesPerBlock) blocks *= 2;
  if (logits.count * blocks > INT32_MAX) throw std::invalid_argument("kiln_ops: too many rows for one launch");
  cudaLaunchAttribute cluster{cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {static_cast<unsigned>(blocks), 1, 1};
  const cudaLaunchConfig_t config{dim3(logits.count * blocks), dim3(kThreads), 0, activate(stream), &cluster, 1};
  visit_dtype(logits.dtype, [&](auto type) {
    visit_extras(forward.entropy, forward.scaling.softcap != 0, [&](auto extras) {
      const auto kernel = row_stats_kernel<decltype(type), decltype(extras)::value>;
      check(cudaLaunchKernelEx(&config, kernel, logits, forward, blocks), "sm90 row_stats");
    });
  });
}

}  // namespace kiln::sm90
