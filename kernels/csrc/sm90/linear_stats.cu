// linear_logp's forward pass on Hopper: each tile of logits is reduced as soon as it is multiplied.
#include "sm90/kept.cuh"
#include "sm90/product.cuh"

namespace kiln::sm90 {

KILN_DEVICE float row_max(const Fragment& logits, int half) {
  float maxima[2] = {-FLT_MAX, -FLT_MAX};
#pragma unroll
  for (int i = 0; i < Fragment::kPerRow; ++i) maxima[i % 2] = fmaxf(maxima[i % 2], logits.at(half, i));
  float top = fmaxf(maxima[0], maxima[1]);
  top = fmaxf(top, shuffle_xor(top, 1));
  return fmaxf(top, shuffle_xor(top, 2));
}

template <bool kKeeps>
struct ReduceTile {
  Output kept;
  Forward forward;
  float2* partials;
  int rows;
  int tiles;

  KILN_DEVICE int64_t fetch(int row) const { return forward.ids[row]; }
  KILN_DEVICE int prepare(int64_t id, int first_column) const { return place_in_tile(id, first_column); }

  template <typename T>
  KILN_DEVICE void finish(const Fragment& logits, int owned_place) const {
    const float rate = forward.scale * kLog2E;
    Softmax softmax[2];
    float kept_factor[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int place = logits.from_owner(half, owned_place);
      if (logits.holds(place) && logits.row(half) < rows) {
        forward.stats[logits.row(half)].picked = logits.get(half, place);
      }
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      softmax[half].max = row_max(logits, half);
      kept_factor[half] = in_window<T>(softmax[half].max, forward.scale) ? fast_exp2(softmax[half].max * rate) : 1;
    }
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
#pragma unroll
      for (int i = strip * Fragment::kPerStrip; i < (strip + 1) * Fragment::kPerStrip; ++i) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const float weight = softmax[half].weight(logits.at(half, i), rate);
          softmax[half].sum += weight;
          logits.at(half, i) = weight * kept_factor[half];
        }
      }
      if (kKeeps) {
        logits.store<T>(strip, 0, kept);
        logits.store<T>(strip, 1, kept);
      }
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float sum = softmax[half].sum;
      sum += shuffle_xor(sum, 1);
      sum += shuffle_xor(sum, 2);
      const int64_t row = logits.row(half);
      if (row < rows && Fragment::lane() % 4 == 0) {
        partials[row * tiles + logits.first_column / kTileColumns] = {softmax[half].max, sum};
      }
    }
  }
};

constexpr int kRowsPerBlock = 4;

// A warp merges a row's tiles, in an order that depends on the vocabulary alone.
template <typename T>
__global__ void __launch_bounds__(kRowsPerBlock* kLanes)
    merge_tiles_kernel(int64_t first_block, int rows, int vocabulary, Forward forward, LinearBuffers buffers) {
  const int64_t row = (first_block + blockIdx.x) * kRowsPerBlock + threadIdx.x / kLanes;
  const int lane = threadIdx.x % kLanes;
  if (row >= rows) return;
  if (settle_unread(forward, row, vocabulary, lane == 0)) {
    if (buffers.kept && lane == 0) buffers.factors[row] = forward.logp[row];  // 0 or NaN
    return;
  }

  const int tiles = ceil_div(vocabulary, kTileColumns);
  const float2* partials = reinterpret_cast<const float2*>(buffers.partials) + row * tiles;
  const float rate = forward.scale * kLog2E;
  const float picked = forward.stats[row].picked;
  Softmax softmax;
#pragma unroll 4
  for (int tile = lane; tile < tiles; tile += kLanes) softmax.merge(partials[tile].x, partials[tile].y, rate);
  softmax.merge_warp(rate);
  if (lane == 0) write_row(forward, row, softmax, picked);
  if (!buffers.kept) return;

  auto* kept = static_cast<typename T::Bits*>(buffers.kept) + row * tiles * kTileColumns;
  const float factor =
      softmax.sum > 0 ? complete_kept_row<T>(kept, partials, tiles, forward.ids[row], softmax, picked, forward.scale)
                      : NAN;
  if (lane == 0) buffers.factors[row] = factor;
}

void linear_stats(const Linear& linear, const Forward& forward, const LinearBuffers& buffers, Stream stream) {
  const int tiles = ceil_div(linear.vocabulary, kTileColumns);
  auto* partials = reinterpret_cast<float2*>(buffers.partials);
  if (buffers.kept) {
    const Output kept{buffers.kept, tiles * kTileColumns, linear.rows};
    launch_product("sm90 linear_stats", linear, ReduceTile<true>{kept, forward, partials, linear.rows, tiles}, stream);
  } else {
    launch_product("sm90 linear_stats", linear, ReduceTile<false>{{}, forward, partials, linear.rows, tiles}, stream);
  }
  const auto merge = linear.dtype == DType::kBFloat16 ? merge_tiles_kernel<BFloat16> : merge_tiles_kernel<Float16>;
  launch("sm90 merge_tiles", merge, ceil_div(linear.rows, kRowsPerBlock), kRowsPerBlock * kLanes, 0, stream,
         linear.rows, linear.vocabulary, forward, buffers);
}

}  // namespace kiln::sm90
