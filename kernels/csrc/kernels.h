// What the binding passes to the kernels. Plain C++: no CUDA, HIP or torch header.
#pragma once

#include <cstdint>

namespace kiln {

enum class DType : int { kFloat32, kFloat16, kBFloat16 };

struct Stream {
  int device;
  void* handle;
};

constexpr int kMaxRank = 6;

// Rows of adjacent elements, placed by up to kMaxRank strides, innermost first.
struct Rows {
  const void* data;
  DType dtype;
  int rank;
  int64_t count;
  int64_t width;
  int64_t sizes[kMaxRank];
  int64_t strides[kMaxRank];
};

// A row's softmax in three numbers: logp = (picked - max) * scale - log(sum).
struct RowStats {
  float max;
  float sum;  // of exp((logit - max) * scale); kSkipped for a row left out, NaN for a bad id
  float picked;
};

constexpr float kSkipped = -1.0f;

struct Forward {
  const int64_t* ids;
  const bool* mask;  // may be null
  int64_t ignore_index;
  float scale;  // 1 / temperature
  float* logp;
  RowStats* stats;
};

// Asks for the gradient of the columns from `first_column` on, in the type of the input.
struct Backward {
  const int64_t* ids;
  const RowStats* stats;
  const float* grad_logp;
  float scale;
  int64_t first_column;
  void* out;
  int64_t out_stride;
};

struct RatioKl {
  const RowStats* policy;
  const RowStats* ref;
  const float* old_logp;
  int64_t count;
  float scale;
  float* ratio;
  float* kl;
  float* kl_slope;  // d kl / d logp_policy
};

// The logits hidden @ weight.T + bias. Both matrices start, and have strides, on multiples of 16 bytes.
struct Linear {
  const void* hidden;
  const void* weight;
  const float* bias;  // null, or readable up to a multiple of kTileColumns
  DType dtype;
  int rows;
  int vocabulary;
  int hidden_size;
  int64_t hidden_stride;
  int64_t weight_stride;
  int* job_counter;  // scratch, zero at launch
};

constexpr int kTileColumns = 192;

struct LinearBuffers {
  float* partials;  // [rows, tiles of kTileColumns, 2]: each tile's max and sum
  // Null, or where to keep d logp / d logits as factors[row] * kept[row, column], padded to whole tiles.
  void* kept;
  float* factors;
};

namespace native {
void row_stats(const Rows& logits, const Forward& forward, Stream stream);
void logits_grad(const Rows& logits, const Backward& backward, Stream stream);
void ratio_kl(const RatioKl& terms, Stream stream);
}  // namespace native

namespace sm90 {
void row_stats(const Rows& logits, const Forward& forward, Stream stream);
void linear_stats(const Linear& linear, const Forward& forward, const LinearBuffers& buffers, Stream stream);
// Writes whole tiles: the rows of `backward.out` must be padded to them.
void linear_grad(const Linear& linear, const Backward& backward, Stream stream);
}  // namespace sm90

}  // namespace kiln
