// linear_logp's forward pass on Hopper: each tile of logits is reduced as soon as it is multiplied.
#include "results.cuh"
#include "sm90/kept.cuh"
#include "sm90/product.cuh"

namespace kiln::sm90 {

struct LinearBuffers : LinearOptions {
  float* partials;  // [rows, tiles, 2]: each tile's max and sum
  float* moments;   // [rows, tiles], if the entropy is asked for
};

KILN_DEVICE float row_max(const Fragment& logits, int half) {
  float maxima[2] = {-FLT_MAX, -FLT_MAX};
#pragma unroll
  for (int i = 0; i < Fragment::kPerRow; ++i) maxima[i % 2] = fmaxf(maxima[i % 2], logits.at(half, i));
  float top = fmaxf(maxima[0], maxima[1]);
  top = fmaxf(top, shuffle_xor(top, 1));
  return fmaxf(top, shuffle_xor(top, 2));
}

KILN_DEVICE float row_sum(float part) {
  part += shuffle_xor(part, 1);
  return part + shuffle_xor(part, 2);
}

KILN_DEVICE float guarded_moment(const Fragment& exponents, int half) {
  float moment = 0;
#pragma unroll
  for (int i = 0; i < Fragment::kPerRow; ++i) {
    const float exponent = finite_exponent(exponents.at(half, i));
    moment = fmaf(fast_exp2(exponent), exponent, moment);
  }
  return moment;
}

// Stores the logits of the further columns that the fragment's rows ask for. The four lanes of a row each look at
// every fourth request, and few requests fall in any one tile.
KILN_DEVICE void store_picks(const Fragment& logits, int half, const LinearBuffers& buffers, int rows) {
  const int64_t start = int64_t{logits.row(half)} * buffers.picks;
#pragma unroll 1
  for (int first = 0; first < buffers.picks; first += 4) {
    const int own = first + Fragment::lane() % 4;
    const bool asks = own < buffers.picks && logits.row(half) < rows;
    const int own_place = asks ? place_in_tile(__ldg(buffers.pick_columns + start + own), logits.first_column) : -1;
    if (!__any_sync(0xffffffffu, own_place >= 0)) continue;
#pragma unroll 1
    for (int i = 0; i < 4; ++i) {
      const int place = __shfl_sync(0xffffffffu, own_place, i, 4);
      if (logits.holds(place)) buffers.picked[start + first + i] = logits.get(half, place);
    }
  }
}

// kKeeps stores the exponentials, as kept.cuh describes. Extras::kAll can store the logits instead.
template <Extras kExtras, bool kKeeps>
struct ReduceTile {
  static constexpr bool kEntropy = kExtras != Extras::kNone;

  Output kept;
  Forward forward;
  LinearBuffers buffers;
  int rows;
  int tiles;

  struct Inputs {
    int64_t id;
    float scale;
  };

  struct Row {
    int place;
    float scale;
  };

  KILN_DEVICE Inputs fetch(int row) const {
    const bool has_picks = kExtras == Extras::kAll && forward.id_count;
    return {has_picks ? -1 : forward.ids[row], scale_of(forward.scaling, row)};
  }

  KILN_DEVICE Row prepare(const Inputs& inputs, int first_column) const {
    return {place_in_tile(inputs.id, first_column), inputs.scale};
  }

  KILN_DEVICE void adjust(const Fragment& logits) const {
    if (kExtras != Extras::kAll) return;
    if (kept.data) {
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        logits.store<Float16>(strip, 0, kept);
        logits.store<Float16>(strip, 1, kept);
      }
    }
    if (forward.scaling.softcap != 0) logits.apply(Softcap(forward.scaling));
  }

  template <typename T>
  KILN_DEVICE void finish(const Fragment& logits, const Row& owned) const {
    Softmax<kEntropy> softmax[2];
    float rate[2], kept_factor[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int place = logits.from_owner(half, owned.place);
      if (logits.holds(place) && logits.row(half) < rows) {
        forward.stats[logits.row(half)].picked = logits.get(half, place);
      }
      if (kExtras == Extras::kAll) store_picks(logits, half, buffers, rows);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float scale = logits.from_owner(half, owned.scale);
      rate[half] = scale * kLog2E;
      softmax[half].max = row_max(logits, half);
      kept_factor[half] = in_window<T>(softmax[half].max, scale) ? fast_exp2(softmax[half].max * rate[half]) : 1;
    }
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
#pragma unroll
      for (int i = strip * Fragment::kPerStrip; i < (strip + 1) * Fragment::kPerStrip; ++i) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const float exponent = softmax[half].exponent(logits.at(half, i), rate[half]), weight = fast_exp2(exponent);
          softmax[half].sum += weight;
          if (kEntropy) {
            softmax[half].moment = fmaf(weight, kKeeps ? finite_exponent(exponent) : exponent, softmax[half].moment);
          }
          logits.at(half, i) = kKeeps ? weight * kept_factor[half] : exponent;
        }
      }
      if (kKeeps) {
        logits.store<T>(strip, 0, kept);
        logits.store<T>(strip, 1, kept);
      }
    }
    // A logit of -inf has made its moment NaN. Mending that rare case costs less than guarding every term.
    if (kEntropy && !kKeeps && isnan(softmax[0].moment + softmax[1].moment)) {
      softmax[0].moment = guarded_moment(logits, 0);
      softmax[1].moment = guarded_moment(logits, 1);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float sum = row_sum(softmax[half].sum), moment = kEntropy ? row_sum(softmax[half].moment) : 0;
      const int64_t row = logits.row(half), index = row * tiles + logits.first_column / kTileColumns;
      if (row < rows && Fragment::lane() % 4 == 0) {
        reinterpret_cast<float2*>(buffers.partials)[index] = {softmax[half].max, sum};
        if (kEntropy && buffers.moments) buffers.moments[index] = moment;
      }
    }
  }
};

constexpr int kRowsPerBlock = 4;
constexpr int kTilesInFlight = 16;

// Few rows leave most of the GPU idle, so the time goes to waiting for loads. Each lane starts many at once.
template <bool kEntropy>
KILN_DEVICE Softmax<kEntropy> merge_row(const LinearBuffers& buffers, int64_t row, int tiles, float rate) {
  const float2* partials = reinterpret_cast<const float2*>(buffers.partials) + row * tiles;
  Softmax<kEntropy> softmax;
  for (int first = threadIdx.x % kLanes; first < tiles; first += kTilesInFlight * kLanes) {
    float2 loaded[kTilesInFlight];
    float moments[kTilesInFlight];
#pragma unroll
    for (int i = 0; i < kTilesInFlight; ++i) {
      const bool inside = first + i * kLanes < tiles;
      loaded[i] = inside ? partials[first + i * kLanes] : float2{-FLT_MAX, 0};
      moments[i] = kEntropy && inside ? buffers.moments[row * tiles + first + i * kLanes] : 0;
    }
    float top = -FLT_MAX;
#pragma unroll
    for (const float2& partial : loaded) top = fmaxf(top, partial.x);
    softmax.raise_max(top, rate);
#pragma unroll
    for (int i = 0; i < kTilesInFlight; ++i) softmax.merge_lower(loaded[i].x, loaded[i].y, moments[i], rate);
  }
  softmax.merge_warp(rate);
  return softmax;
}

// Returns a request that puts the logp and the entropy of `row` where that row was before the live rows were gathered.
KILN_DEVICE Forward redirect(Forward forward, int64_t row, const int64_t* order) {
  const int64_t distance = order ? order[row] - row : 0;
  forward.logp += distance * ids_per_row(forward);
  if (forward.entropy) forward.entropy += distance;
  return forward;
}

// A warp merges a row's tiles, in an order that depends on the vocabulary alone.
template <typename T, bool kEntropy>
__global__ void __launch_bounds__(kRowsPerBlock* kLanes)
    merge_tiles_kernel(int64_t first_block, int rows, int vocabulary, Forward request, LinearBuffers buffers) {
  const int64_t row = (first_block + blockIdx.x) * kRowsPerBlock + threadIdx.x / kLanes;
  const int lane = threadIdx.x % kLanes;
  if (row >= rows) return;
  const Forward forward = redirect(request, row, buffers.order);
  const bool settled = settle_unread(forward, row, vocabulary, lane);
  const bool multiplied = !buffers.order || row < buffers.order[rows];
  if (settled && !(buffers.factors && multiplied)) return;

  const int tiles = ceil_div(vocabulary, kTileColumns);
  const float scale = scale_of(forward.scaling, row);
  const float picked = settled || forward.id_count ? 0 : forward.stats[row].picked;
  const auto softmax = merge_row<kEntropy>(buffers, row, tiles, scale * kLog2E);
  const auto picked_at = [&](int64_t index, int64_t) { return buffers.picked[index]; };
  if (!settled) write_row(forward, row, vocabulary, softmax, picked, scale, picked_at);
  if (!buffers.factors) return;

  auto* kept = static_cast<typename T::Bits*>(buffers.kept) + row * tiles * kTileColumns;
  const float2* partials = reinterpret_cast<const float2*>(buffers.partials) + row * tiles;
  float factor = NAN;
  if (!(softmax.sum > 0)) {
    clear_kept_row(kept, tiles);
  } else if (!settled) {
    factor = complete_kept_row<T>(kept, partials, tiles, forward.ids[row], softmax, picked, scale);
  }
  if (lane == 0) buffers.factors[row] = settled ? forward.logp[row] : factor;  // a settled logp is 0 or NaN
}

template <typename T>
auto merge_kernel(bool entropy) {
  return entropy ? merge_tiles_kernel<T, true> : merge_tiles_kernel<T, false>;
}

static void reduce_product(const Linear& linear, const Forward& forward, const LinearBuffers& buffers,
                           const Allocate& allocate, Stream stream) {
  const int64_t* live_count = buffers.order ? buffers.order + linear.rows : nullptr;
  const int tiles = ceil_div(linear.vocabulary, kTileColumns);
  const Output kept{buffers.kept, tiles * kTileColumns, linear.rows};
  const bool rare = forward.scaling.softcap != 0 || buffers.picks || (buffers.kept && !buffers.factors);
  if (rare && buffers.factors) throw std::invalid_argument("kiln_ops: this request cannot keep exponentials");
  visit_extras(forward.entropy, rare, [&](auto extras) {
    constexpr Extras kExtras = decltype(extras)::value;
    const char* name = "sm90 linear_stats";
    if constexpr (kExtras != Extras::kAll) {
      const ReduceTile<kExtras, true> keeping{kept, forward, buffers, linear.rows, tiles};
      if (buffers.factors) return launch_product(name, linear, live_count, keeping, allocate, stream);
    }
    const ReduceTile<kExtras, false> epilogue{kept, forward, buffers, linear.rows, tiles};
    launch_product(name, linear, live_count, epilogue, allocate, stream);
  });
  const auto merge = linear.dtype == DType::kBFloat16 ? merge_kernel<BFloat16>(forward.entropy)
                                                      : merge_kernel<Float16>(forward.entropy);
  launch("sm90 merge_tiles", merge, ceil_div(linear.rows, kRowsPerBlock), kRowsPerBlock * kLanes, 0, stream,
         linear.rows, linear.vocabulary, forward, buffers);
}

void linear_stats(Linear linear, Forward forward, LinearOptions options, const Allocate& allocate, Stream stream) {
  if (options.order) gather_rows(linear, forward, options.order, allocate, stream);

  // The two kernels also hand over through the statistics and the picked logits, even if the caller wants neither.
  const int64_t rows = linear.rows, entries = rows * ceil_div(linear.vocabulary, kTileColumns);
  const int64_t stats = forward.stats ? 0 : 4 * rows, picked = forward.picked ? 0 : forward.id_count * rows;
  const int64_t moments = forward.entropy ? entries : 0;
  auto* scratch = reinterpret_cast<float*>(allocate((stats + 2 * entries + moments + picked) * sizeof(float)));
  LinearBuffers buffers{options, scratch + stats, moments ? scratch + stats + 2 * entries : nullptr};
  if (stats) forward.stats = reinterpret_cast<RowStats*>(scratch);
  if (picked) forward.picked = scratch + stats + 2 * entries + moments;

  if (forward.id_count) {
    buffers.pick_columns = forward.ids;
    buffers.picked = forward.picked;
    buffers.picks = forward.id_count;
  }
  reduce_product(linear, forward, buffers, allocate, stream);
}

}  // namespace kiln::sm90
