// linear_logp's forward pass on Hopper: each tile of logits is reduced as soon as it is multiplied.
#include "sm90/product.cuh"
#include "softmax.cuh"

namespace kiln::sm90 {

struct ReduceTile {
  CUtensorMap kept_logits;
  bool keeps_logits;
  Forward forward;
  float2* partials;
  int rows;
  int tiles;
  int policy;

  struct Row {
    int64_t id;
  };

  KILN_DEVICE Row prefetch(int row) const { return {row < rows ? forward.ids[row] : -1}; }

  template <typename T>
  KILN_DEVICE void finish(const Fragment& logits, const Row (&prefetched)[2], StoreBuffer& buffer) const {
    if (keeps_logits) logits.store<T>(kept_logits, buffer, cache_policy(policy));
    const float rate = forward.scale * kLog2E;
    const int tile = logits.first_column / kTileColumns;
    Softmax softmax[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float maxima[4] = {-FLT_MAX, -FLT_MAX, -FLT_MAX, -FLT_MAX};
#pragma unroll
      for (int i = 0; i < Fragment::kPerRow; ++i) maxima[i % 4] = fmaxf(maxima[i % 4], logits.at(half, i));
      float top = fmaxf(fmaxf(maxima[0], maxima[1]), fmaxf(maxima[2], maxima[3]));
      top = fmaxf(top, shuffle_xor(top, 1));
      softmax[half].max = fmaxf(top, shuffle_xor(top, 2));
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float sums[2] = {};
#pragma unroll
      for (int i = 0; i < Fragment::kPerRow; ++i) sums[i % 2] += softmax[half].weight(logits.at(half, i), rate);
      float sum = sums[0] + sums[1];
      sum += shuffle_xor(sum, 1);
      softmax[half].sum = sum + shuffle_xor(sum, 2);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int64_t row = logits.row(half);
      if (row < rows && tile < tiles && Fragment::lane() % 4 == 0) {
        partials[row * tiles + tile] = {softmax[half].max, softmax[half].sum};
      }
      if (logits.holds(prefetched[half].id)) forward.stats[row].picked = logits.get(half, prefetched[half].id);
    }
  }
};

constexpr int kRowsPerBlock = 4;

// A warp merges a row's tiles, in an order that depends on the vocabulary alone.
__global__ void __launch_bounds__(kRowsPerBlock* kLanes)
    merge_tiles_kernel(int64_t first_block, const float2* partials, int rows, int vocabulary, Forward forward) {
  const int64_t row = (first_block + blockIdx.x) * kRowsPerBlock + threadIdx.x / kLanes;
  const int lane = threadIdx.x % kLanes;
  if (row >= rows || settle_unread(forward, row, vocabulary, lane == 0)) return;

  const int tiles = ceil_div(vocabulary, kTileColumns);
  const float rate = forward.scale * kLog2E;
  Softmax softmax;
#pragma unroll 4
  for (int tile = lane; tile < tiles; tile += kLanes) {
    const float2 partial = partials[row * tiles + tile];
    softmax.merge(partial.x, partial.y, rate);
  }
  softmax.merge_warp(rate);
  if (lane == 0) write_row(forward, row, softmax, forward.stats[row].picked);
}

void linear_stats(const Linear& linear, const Forward& forward, const LinearBuffers& buffers, Stream stream) {
  activate(stream);
  auto* partials = reinterpret_cast<float2*>(buffers.partials);
  ReduceTile epilogue{{}, buffers.logits != nullptr, forward, partials, linear.rows,
                      ceil_div(linear.vocabulary, kTileColumns), knob("SP", 0)};
  if (epilogue.keeps_logits) {
    epilogue.kept_logits = tensor_map(buffers.logits, linear.rows, linear.vocabulary, buffers.logits_stride, kWarpRows);
  }
  launch_product("sm90 linear_stats", linear, epilogue, stream);
  launch("sm90 merge_tiles", merge_tiles_kernel, ceil_div(linear.rows, kRowsPerBlock), kRowsPerBlock * kLanes, 0,
         stream, partials, linear.rows, linear.vocabulary, forward);
}

}  // namespace kiln::sm90
