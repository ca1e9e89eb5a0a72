// hidden @ weight.T + bias, a tile at a time, handed to an epilogue while it is still in registers.
#pragma once

#include <cstdlib>

#include "sm90/fragment.cuh"
#include "sm90/wgmma.cuh"

namespace kiln::sm90 {

constexpr int kBlocks = 1;
constexpr bool kPingPong = false;
constexpr bool kPairRows = true;
constexpr int kLag = 0;
constexpr int kStages = 4;
constexpr int kBuffers = 8;

constexpr int kWarpgroup = 128;
constexpr int kConsumers = 2;
constexpr int kProductThreads = (kConsumers + 1) * kWarpgroup;
constexpr int kTileRows = 64 * kBlocks * (kPingPong ? 1 : kConsumers);
constexpr int kPairTileRows = kTileRows * (kPairRows ? 2 : 1);
constexpr int kPairTileColumns = kTileColumns * (kPairRows ? 1 : 2);

struct alignas(1024) Stage {
  uint16_t hidden[kTileRows][kBoxColumns];
  uint16_t weight[kTileColumns][kBoxColumns];
};

struct Pipeline {
  Stage stages[kStages];
  StoreBuffer store_buffers[kBuffers];
  Barrier filled[kStages];
  Barrier drained[kStages];
  Barrier turn[kConsumers];
};

struct RingPosition {
  int stage = 0;
  uint32_t parity = 0;

  KILN_DEVICE void advance() {
    if (++stage == kStages) {
      stage = 0;
      parity ^= 1;
    }
  }
  KILN_DEVICE void skip(int steps) {
    stage += steps;
    parity ^= stage / kStages & 1;
    stage %= kStages;
  }
};

// The order of tiles: a band of rows, small enough to stay in L2, crosses the whole vocabulary.
struct Schedule {
  int row_tiles;
  int column_tiles;
  int band_tiles;

  __host__ __device__ int count() const { return row_tiles * column_tiles; }

  // The first row and column of this block's part of `tile`.
  KILN_DEVICE int2 origin(int tile) const {
    const int band_start = tile / (band_tiles * column_tiles) * band_tiles;
    const int within = tile - band_start * column_tiles;
    const int height = min(band_tiles, row_tiles - band_start);
    const int rank = blockIdx.x % 2;
    return {(band_start + within % height) * kPairTileRows + (kPairRows ? rank * kTileRows : 0),
            within / height * kPairTileColumns + (kPairRows ? 0 : rank * kTileColumns)};
  }
};

struct Product {
  CUtensorMap hidden;
  CUtensorMap weight;
  const float* bias;
  int vocabulary;
  int steps;
  Schedule schedule;
  int hidden_policy, weight_policy;
};

KILN_DEVICE void produce(const Product& product, Pipeline& pipeline) {
  const int rank = blockIdx.x % 2;
  const uint64_t hidden_policy = cache_policy(product.hidden_policy), weight_policy = cache_policy(product.weight_policy);
  RingPosition ring;
  for (int tile = blockIdx.x / 2; tile < product.schedule.count(); tile += gridDim.x / 2) {
    const auto [row, column] = product.schedule.origin(tile);
    for (int step = 0; step < product.steps; ++step, ring.advance()) {
      Stage& stage = pipeline.stages[ring.stage];
      Barrier& filled = pipeline.filled[ring.stage];
      pipeline.drained[ring.stage].wait(ring.parity ^ 1);
      filled.arrive_expecting(sizeof(Stage));
      if (kPairRows) {
        const int half = rank * kTileColumns / 2;
        load_box_for_pair(stage.weight[half], product.weight, column + half, step * kBoxColumns, filled, weight_policy);
        load_box(stage.hidden, product.hidden, row, step * kBoxColumns, filled, hidden_policy);
      } else {
        const int half = rank * kTileRows / 2;
        load_box(stage.weight, product.weight, column, step * kBoxColumns, filled, weight_policy);
        load_box_for_pair(stage.hidden[half], product.hidden, row + half, step * kBoxColumns, filled, hidden_policy);
      }
    }
  }
}

template <typename T, typename Epilogue>
KILN_DEVICE void consume(const Product& product, const Epilogue& epilogue, Pipeline& pipeline) {
  const int warp = __shfl_sync(0xffffffffu, threadIdx.x / kLanes, 0);
  const int lane = threadIdx.x % kLanes;
  const int consumer = warp / 4;
  const int first_row = kPingPong ? 0 : consumer * 64 * kBlocks;
  const auto release = [&](int stage) {
    if (lane < 2) pipeline.drained[stage].arrive_in(lane);
  };
  RingPosition ring;
  if (kPingPong) ring.skip(consumer * product.steps);
  uint32_t turn = consumer ^ 1;
  for (int tile = blockIdx.x / 2 + (kPingPong ? consumer * (gridDim.x / 2) : 0); tile < product.schedule.count();
       tile += gridDim.x / 2 * (kPingPong ? 2 : 1)) {
    const auto [row, column] = product.schedule.origin(tile);
    float values[kBlocks][kTileColumns / 2];
    typename Epilogue::Row rows[kBlocks][2];
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      const Fragment fragment{values[block], row + first_row + 64 * block + warp % 4 * kWarpRows, column};
      rows[block][0] = epilogue.prefetch(fragment.row(0));
      rows[block][1] = epilogue.prefetch(fragment.row(1));
    }
    if (kPingPong || (kLag && consumer)) pipeline.turn[consumer].wait(turn);
    turn ^= 1;
    const auto multiply = [&](int step, bool accumulate) {
      const Stage& stage = pipeline.stages[ring.stage];
      const uint64_t hidden = operand_descriptor(stage.hidden[first_row]), weight = operand_descriptor(stage.weight);
      pipeline.filled[ring.stage].wait(ring.parity);
      wgmma_begin();
#pragma unroll
      for (int k = 0; k < kBoxColumns / 16; ++k) {
#pragma unroll
        for (int block = 0; block < kBlocks; ++block) {
          wgmma<T>(values[block], hidden + 512 * block + 2 * k, weight + 2 * k, accumulate || k > 0);
        }
      }
      wgmma_commit();
      if (kLag && !consumer && step == kLag && lane == 0) pipeline.turn[1].arrive_in(blockIdx.x % 2);
      if (kPingPong && step == product.steps - 1 && lane == 0) pipeline.turn[consumer ^ 1].arrive_in(blockIdx.x % 2);
      const int used = ring.stage;
      ring.advance();
      return used;
    };
    int previous = multiply(0, false);
#pragma unroll 1
    for (int step = 1; step < product.steps; ++step) {
      const int used = multiply(step, true);
      wgmma_wait<1>();
      release(previous);
      previous = used;
    }
    wgmma_wait<0>();
    release(previous);
    if (kPingPong) ring.skip(product.steps);
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      pin(values[block]);
      const Fragment fragment{values[block], row + first_row + 64 * block + warp % 4 * kWarpRows, column};
      fragment.add_bias(product.bias, product.vocabulary);
      epilogue.template finish<T>(fragment, rows[block], pipeline.store_buffers[warp % kBuffers]);
    }
  }
  if (lane == 0) wait_for_stored_boxes();
}

template <typename T, typename Epilogue>
__global__ void __cluster_dims__(2) __launch_bounds__(kProductThreads, 1)
    product_kernel(const __grid_constant__ Product product, const __grid_constant__ Epilogue epilogue) {
  extern __shared__ Pipeline product_pipeline[];
  Pipeline& pipeline = product_pipeline[0];
  if (threadIdx.x == 0) {
    for (Barrier& barrier : pipeline.filled) barrier.init(1);
    for (Barrier& barrier : pipeline.drained) barrier.init(2 * 4 * (kPingPong ? 1 : kConsumers));
    for (Barrier& barrier : pipeline.turn) barrier.init(4);
    publish_barriers();
  }
  sync_cluster();

  if (threadIdx.x >= kConsumers * kWarpgroup) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x == kConsumers * kWarpgroup) produce(product, pipeline);
    __syncwarp();
    sync_cluster();
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    consume<T>(product, epilogue, pipeline);
    __syncwarp();
    sync_cluster();
  }
}

inline int knob(const char* name, int fallback) {
  const char* value = getenv(name);
  return value ? atoi(value) : fallback;
}

template <typename Epilogue>
void launch_product(const char* name, const Linear& linear, const Epilogue& epilogue, Stream stream) {
  const int row_tiles = ceil_div(linear.rows, kPairTileRows);
  const int64_t band_bytes = int64_t{knob("BAND", 16)} << 20;
  const int most = std::max<int64_t>(1, band_bytes / (int64_t{2} * kPairTileRows * linear.hidden_size));
  const Product product{
      tensor_map(linear.hidden, linear.rows, linear.hidden_size, linear.hidden_stride, kTileRows / (kPairRows ? 1 : 2)),
      tensor_map(linear.weight, linear.vocabulary, linear.hidden_size, linear.weight_stride, kTileColumns / (kPairRows ? 2 : 1)),
      linear.bias,
      linear.vocabulary,
      ceil_div(linear.hidden_size, kBoxColumns),
      {row_tiles, ceil_div(linear.vocabulary, kPairTileColumns), ceil_div(row_tiles, ceil_div(row_tiles, most))},
      knob("HP", 0), knob("WP", 0)};

  int multiprocessors;
  check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, stream.device), name);
  const int pairs = std::min(multiprocessors / 2, product.schedule.count());
  const auto kernel =
      linear.dtype == DType::kBFloat16 ? product_kernel<BFloat16, Epilogue> : product_kernel<Float16, Epilogue>;
  allow_shared_bytes(kernel, sizeof(Pipeline), stream);
  kernel<<<2 * pairs, kProductThreads, sizeof(Pipeline), activate(stream)>>>(product, epilogue);
  check(cudaGetLastError(), name);
}

}  // namespace kiln::sm90
