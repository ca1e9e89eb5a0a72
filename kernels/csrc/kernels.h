// What the binding passes to the kernels. Plain C++: no CUDA, HIP, SYCL or torch header.
#pragma once

#include <cstdint>
#include <functional>

namespace kiln {

enum class DType : int { kFloat32, kFloat16, kBFloat16 };

struct Stream {
  int device;
  void* handle;  // a stream of CUDA or HIP, or the address of a sycl::queue
};

// Returns scratch memory from torch's allocator, on a multiple of 16 bytes. It serves the work that this call queues.
using Allocate = std::function<char*(int64_t bytes)>;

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

// A logit x enters the softmax as softcap * tanh(x / softcap) / temperature.
struct Scaling {
  float scale;                // 1 / temperature
  const float* temperatures;  // null, or one for each row in place of `scale`
  float softcap;              // 0 for none
  float inverse_softcap;
};

// A row's softmax in four numbers: logp = (picked - max) * scale - log(sum), and entropy = log(sum) - mean.
// Under a soft cap, `max` and `picked` are capped logits. With K ids, `picked` means nothing.
struct alignas(16) RowStats {
  float max;
  float sum;  // of exp((logit - max) * scale); kSkipped for a row left out, NaN for a bad id
  float picked;
  float mean;  // of (logit - max) * scale under the softmax; may be 0 if the entropy was not asked for
};

constexpr float kSkipped = -1.0f;

// On CUDA and HIP, a row may have up to this many ids. The time to add up the gradients of equal ids grows with the
// square of their number.
constexpr int kMaxIds = 1024;

struct Forward {
  const int64_t* ids;
  const bool* mask;  // may be null
  int64_t ignore_index;
  Scaling scaling;
  float* logp;
  RowStats* stats;  // may be null
  float* entropy;   // may be null
  // 0, or K if `ids` and `logp` are [rows, K]. A bad id then spoils only its own logp.
  int id_count;
  float* picked;  // [rows, K]: each id's capped logit, or NaN for a bad id; may be null
};

// What the backward pass needs when its `ids` and `grad_logp` are [rows, count].
struct SeveralIds {
  int count;  // 0 for one id
  int64_t ignore_index;
  const int64_t* columns;  // each id's place among this rank's logits, which may be outside them
  const float* picked;
  float* totals;  // scratch, one for each row
};

// Asks for the gradient of the columns from `first_column` on.
struct Backward {
  const int64_t* ids;  // on CUDA and HIP, null if no column is an id
  const RowStats* stats;
  const float* grad_logp;
  const float* grad_entropy;  // may be null
  Scaling scaling;
  int64_t first_column;
  SeveralIds several;
};

struct RatioKl {
  const RowStats* policy;
  const RowStats* ref;
  const float* old_logp;
  int64_t count;
  Scaling scaling;
  float* ratio;
  float* kl;
  float* kl_slope;  // d kl / d logp_policy
};

// Asks to multiply adjacent elements, which start on a multiple of 16 bytes, by a number on the device.
struct Rescale {
  void* data;
  DType dtype;
  int64_t count;
  const float* factor;
};

// Asks for out[row] = in[row] * grad_logp[row] * factors[row], where a zero beats a NaN. `out` is contiguous.
struct ScaleRows {
  const void* in;
  void* out;
  DType dtype;
  int64_t rows;
  int64_t width;
  int64_t in_stride;
  const float* grad_logp;
  const float* factors;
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
};

constexpr int kTileColumns = 192;

// What a head's forward pass is asked for besides its `Forward`.
struct LinearOptions {
  // Null, or a matrix padded to whole tiles. With `factors`, it keeps d logp / d logits as
  // factors[row] * kept[row, column]. Without, it keeps the logits in fp16, before any cap.
  void* kept;
  float* factors;
  // Null, or [rows, picks]: more columns whose logits are wanted, and where to put those.
  const int64_t* pick_columns;
  float* picked;
  int picks;
  // Null, or the result of `order_rows`, to multiply only the live rows. All results but logp and the entropy are then
  // in that order.
  const int64_t* order;
};

struct TokenIds {
  const int64_t* ids;
  int64_t rows;
  int per_row;
  int64_t ignore_index;
};

// Asks for the numbers of the live rows, then those of the ignored ones, and last how many rows are live.
struct RowOrder {
  TokenIds tokens;
  int64_t* order;
};

// Asks for `sign` times the sum or the mean of the values whose rows are not ignored.
struct TokenSum {
  TokenIds tokens;
  const float* values;
  float sign;
  bool is_mean;
  float* result;
  float* slopes;  // null, or d result / d value for each row
};

namespace native {
void row_stats(const Rows& logits, const Forward& forward, Stream stream);
// `out` has the type of `logits`, or on CUDA and HIP is bf16 for fp16 logits. It may be `logits` itself.
void logits_grad(const Rows& logits, const Backward& backward, const Rows& out, Stream stream);
void ratio_kl(const RatioKl& terms, Stream stream);
// SYCL has none of the rest. For several ids, a gradient is first written for the request that `without_ids` returns.
Backward without_ids(const Backward& backward, int64_t rows, Stream stream);
void write_at_ids(const Backward& backward, const Rows& out, Stream stream);
// These two serve the Hopper heads.
void rescale(const Rescale& request, Stream stream);
void scale_rows(const ScaleRows& request, Stream stream);
}  // namespace native

namespace xpu {
// Returns the address of an in-order sycl::queue on the CPU, whose kernels can use any memory of this process.
uintptr_t cpu_queue();
void wait(Stream stream);
}  // namespace xpu

namespace sm90 {
void row_stats(const Rows& logits, const Forward& forward, Stream stream);
void linear_stats(Linear linear, Forward forward, LinearOptions options, const Allocate& allocate, Stream stream);
// Writes whole tiles: `out` must be a matrix whose rows are padded to them.
void linear_grad(const Linear& linear, const Backward& backward, const Rows& out, const Allocate& allocate,
                 Stream stream);
void order_rows(const RowOrder& request, Stream stream);
// Copies the rows' inputs in the given `order`, and points `linear` and `forward` at the copies.
void gather_rows(Linear& linear, Forward& forward, const int64_t* order, const Allocate& allocate, Stream stream);
void sum_tokens(const TokenSum& request, Stream stream);
}  // namespace sm90

}  // namespace kiln
