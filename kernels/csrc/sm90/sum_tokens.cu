// The last step of a loss: the sum or the mean over the tokens that are not ignored. torch takes five launches for it.
#include "ids.cuh"

namespace kiln::sm90 {

constexpr int kSumThreads = 256;

// One block, so that the order of the sum is fixed.
__global__ void __launch_bounds__(kSumThreads) sum_tokens_kernel(int64_t, TokenSum request) {
  __shared__ float warp_sums[kSumThreads / kLanes];
  __shared__ int warp_counts[kSumThreads / kLanes];

  float sum = 0;
  int count = 0;
  for (int64_t row = threadIdx.x; row < request.tokens.rows; row += kSumThreads) {
    const bool live = is_live(request.tokens, row);
    sum += live ? request.values[row] : 0;
    count += live;
  }
  sum = warp_sum(sum);
  count = __reduce_add_sync(0xffffffffu, count);
  if (threadIdx.x % kLanes == 0) {
    warp_sums[threadIdx.x / kLanes] = sum;
    warp_counts[threadIdx.x / kLanes] = count;
  }
  __syncthreads();

  float total = 0;
  int live_count = 0;
  for (int warp = 0; warp < kSumThreads / kLanes; ++warp) {
    total += warp_sums[warp];
    live_count += warp_counts[warp];
  }
  const float divisor = request.is_mean && live_count ? live_count : 1;
  if (threadIdx.x == 0) *request.result = request.sign * total / divisor;
  if (!request.slopes) return;
  for (int64_t row = threadIdx.x; row < request.tokens.rows; row += kSumThreads) {
    request.slopes[row] = is_live(request.tokens, row) ? request.sign / divisor : 0;
  }
}

void sum_tokens(const TokenSum& request, Stream stream) {
  launch("sm90 sum_tokens", sum_tokens_kernel, 1, kSumThreads, 0, stream, request);
}

}  // namespace kiln::sm90
