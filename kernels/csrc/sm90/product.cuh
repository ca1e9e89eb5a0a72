// hidden @ weight.T + bias, a tile at a time, handed to an epilogue while it is still in registers.
//
// Blocks are persistent and work in pairs, which share the loads of their common rows. In each, one
// thread feeds a ring of stages, and two warpgroups multiply. The GPU runs at its power limit here,
// so the tile is the one that moves the fewest bytes: as large as the registers can hold.
#pragma once

#include "sm90/fragment.cuh"
#include "sm90/schedule.cuh"
#include "sm90/tensor_map.cuh"
#include "sm90/wgmma.cuh"

namespace kiln::sm90 {

constexpr int kStages = 4;
constexpr int kWarpgroup = 128;
constexpr int kProductThreads = (kConsumers + 1) * kWarpgroup;
constexpr int kWgmmaRows = 64;
constexpr int kFragments = kConsumerRows / kWgmmaRows;

struct alignas(1024) Stage {
  uint16_t hidden[kTileRows][kBoxColumns];
  uint16_t weight[kTileColumns][kBoxColumns];
};

struct Pipeline {
  Stage stages[kStages];
  Barrier filled[kStages];
  Barrier drained[kStages];  // by every consuming warp of the pair
  JobQueue queue;
  Schedule schedule;
};
static_assert(JobQueue::kSlots > kStages + 1);

struct RingPosition {
  uint32_t count = 0;

  KILN_DEVICE int stage() const { return count % kStages; }
  KILN_DEVICE int previous_stage() const { return (count - 1) % kStages; }
  KILN_DEVICE uint32_t parity() const { return count / kStages % 2; }
};

struct Product {
  CUtensorMap hidden;
  CUtensorMap weight;
  const float* bias;
  int rows;
  int vocabulary;
  int hidden_size;
  int steps;
  int hidden_box_rows;
  int pairs;
  int* job_counter;
  const int64_t* live_count;  // null, or how many of the rows are needed, which the host does not know
};

KILN_DEVICE void produce(const Product& product, Pipeline& pipeline) {
  const int rank = blockIdx.x % 2;
  RingPosition ring;
  for (uint32_t turn = 0;; ++turn) {
    if (rank == 0) pipeline.queue.claim(turn, product.job_counter);
    const int index = pipeline.queue.receive(turn);
    if (index >= pipeline.schedule.jobs) return;
    const Job job = pipeline.schedule[index];
    // Each block loads one consumer's rows for both. Rows that nobody needs keep whatever they held.
    const bool loads_rows = job.occupies(rank, pipeline.schedule.rows);
    const int hidden_rows = (loads_rows + job.occupies(rank ^ 1, pipeline.schedule.rows)) * product.hidden_box_rows;
#pragma unroll 1
    for (int step = 0; step < product.steps; ++step, ++ring.count) {
      Stage& stage = pipeline.stages[ring.stage()];
      Barrier& filled = pipeline.filled[ring.stage()];
      pipeline.drained[ring.stage()].wait(ring.parity() ^ 1);
      filled.arrive_expecting(sizeof(stage.weight) + hidden_rows * sizeof(stage.hidden[0]));
      load_box(stage.weight, product.weight, job.column, step * kBoxColumns, filled);
      if (loads_rows) {
        const int row = rank * kConsumerRows;
        load_box_for_pair(stage.hidden[row], product.hidden, job.row + row, step * kBoxColumns, filled);
      }
    }
  }
}

// One warp's view of the ring.
template <typename T>
struct Consumer {
  using Accumulators = float[kFragments][kTileColumns / 2];

  Pipeline& pipeline;
  int first_row;  // of the warpgroup, in a tile
  RingPosition ring;

  KILN_DEVICE void release(int stage) {
    if (Fragment::lane() < 2) pipeline.drained[stage].arrive_in(Fragment::lane());
  }

  KILN_DEVICE void start_step(Accumulators& values, bool accumulate) {
    const Stage& stage = pipeline.stages[ring.stage()];
    const uint64_t hidden = operand_descriptor(stage.hidden[first_row]), weight = operand_descriptor(stage.weight);
    pipeline.filled[ring.stage()].wait(ring.parity());
    wgmma_begin();
#pragma unroll
    for (int k = 0; k < kBoxColumns / 16; ++k) {
#pragma unroll
      for (int i = 0; i < kFragments; ++i) {
        wgmma<T>(values[i], advance(hidden, i * kWgmmaRows, 16 * k), advance(weight, 0, 16 * k), accumulate || k > 0);
      }
    }
    wgmma_commit();
    ++ring.count;
  }

  KILN_DEVICE void multiply(Accumulators& values, int steps) {
    start_step(values, false);  // outside the loop, or ptxas serialises the products
#pragma unroll 1
    for (int step = 1; step < steps; ++step) {
      const int previous = ring.previous_stage();
      start_step(values, true);
      wgmma_wait<1>();
      release(previous);
    }
    wgmma_wait<0>();
    release(ring.previous_stage());
#pragma unroll
    for (auto& fragment : values) pin(fragment);
  }

  KILN_DEVICE void skip_steps(int steps) {
#pragma unroll 1
    for (int step = 0; step < steps; ++step, ++ring.count) {
      pipeline.filled[ring.stage()].wait(ring.parity());
      __syncwarp();
      release(ring.stage());
    }
  }
};

// An epilogue has `fetch(row)`, which loads what it needs of a row while the product runs;
// `prepare(fetched, first_column)`, which packs that into few registers; `adjust(fragment)`, which may change
// the logits before the padding is masked; and `finish<T>(fragment, prepared)`.
template <typename T, typename Epilogue>
KILN_DEVICE void consume(const Product& product, const Epilogue& epilogue, Pipeline& pipeline) {
  const int warp = __shfl_sync(0xffffffffu, threadIdx.x / kLanes, 0);  // shows the compiler that it is uniform
  const int warpgroup = warp / 4, lane = Fragment::lane();
  Consumer<T> consumer{pipeline, warpgroup * kConsumerRows};
  const int warp_row = consumer.first_row + warp % 4 * kWarpRows;

  for (uint32_t turn = 0;; ++turn) {
    const int index = __shfl_sync(0xffffffffu, pipeline.queue.receive(turn), 0);
    if (index >= pipeline.schedule.jobs) return;
    const Job job = pipeline.schedule[index];
    if (!job.occupies(warpgroup, pipeline.schedule.rows) || job.column >= product.vocabulary) {
      consumer.skip_steps(product.steps);
      continue;
    }
    const int owned_row = job.row + warp_row + lane / kWarpRows * kWgmmaRows + lane % kWarpRows;
    const auto fetched = epilogue.fetch(min(owned_row, product.rows - 1));

    typename Consumer<T>::Accumulators values;
    consumer.multiply(values, product.steps);
    const auto owned = epilogue.prepare(fetched, job.column);
#pragma unroll
    for (int i = 0; i < kFragments; ++i) {
      const Fragment logits{values[i], job.row + warp_row + i * kWgmmaRows, job.column, i};
      logits.add_bias(product.bias);
      epilogue.adjust(logits);
      logits.mask_padding(product.vocabulary);
      epilogue.template finish<T>(logits, owned);
    }
  }
}

template <typename T, typename Epilogue>
__global__ void __cluster_dims__(2) __launch_bounds__(kProductThreads, 1)
    product_kernel(const __grid_constant__ Product product, const __grid_constant__ Epilogue epilogue) {
  extern __shared__ Pipeline product_pipeline[];
  Pipeline& pipeline = product_pipeline[0];
  if (threadIdx.x == 0) {
    for (Barrier& barrier : pipeline.filled) barrier.init(1);
    for (Barrier& barrier : pipeline.drained) barrier.init(2 * kConsumers * kWarpgroup / kLanes);
    for (Barrier& barrier : pipeline.queue.ready) barrier.init(1);
    publish_barriers();
  } else if (threadIdx.x == kLanes) {
    const int rows = product.live_count ? *product.live_count : product.rows;
    pipeline.schedule = Schedule(rows, product.vocabulary, product.hidden_size, product.pairs);
  }
  sync_cluster();

  if (threadIdx.x >= kConsumers * kWarpgroup) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
    if (threadIdx.x == kConsumers * kWarpgroup) produce(product, pipeline);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
    consume<T>(product, epilogue, pipeline);
  }
  __syncwarp();
  sync_cluster();  // a block must outlive its twin's arrivals at its barriers
}

template <typename Epilogue>
void launch_product(const char* name, const Linear& linear, const int64_t* live_count, const Epilogue& epilogue,
                    const Allocate& allocate, Stream stream) {
  const auto handle = activate(stream);
  int multiprocessors;
  check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, stream.device), name);
  const int pairs = multiprocessors / 2;
  const int jobs = Schedule(linear.rows, linear.vocabulary, linear.hidden_size, pairs).jobs;
  int* job_counter = nullptr;
  if (jobs > pairs || live_count) {
    job_counter = reinterpret_cast<int*>(allocate(sizeof(int)));
    check(cudaMemsetAsync(job_counter, 0, sizeof(int), handle), name);
  }
  const int hidden_box_rows = std::min(linear.rows, kConsumerRows);  // filling rows with zeros is slow
  const Product product{
      tensor_map(linear.hidden, linear.rows, linear.hidden_size, linear.hidden_stride, hidden_box_rows),
      tensor_map(linear.weight, linear.vocabulary, linear.hidden_size, linear.weight_stride, kTileColumns),
      linear.bias,
      linear.rows,
      linear.vocabulary,
      linear.hidden_size,
      ceil_div(linear.hidden_size, kBoxColumns),
      hidden_box_rows,
      pairs,
      job_counter,
      live_count};

  const int blocks = 2 * std::min(pairs, jobs);
  const auto kernel =
      linear.dtype == DType::kBFloat16 ? product_kernel<BFloat16, Epilogue> : product_kernel<Float16, Epilogue>;
  static SharedMemoryLimit limits[2];
  limits[linear.dtype == DType::kBFloat16].raise(kernel, sizeof(Pipeline), stream);
  kernel<<<blocks, kProductThreads, sizeof(Pipeline), handle>>>(product, epilogue);
  check(cudaGetLastError(), name);
}

}  // namespace kiln::sm90
