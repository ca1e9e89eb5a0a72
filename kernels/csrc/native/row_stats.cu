// logp's forward pass for any GPU: the warps of a row take turns at its chunks, and stream those through registers.
// A warp's columns follow from the row's width alone, so a row sums in one order in any batch and at any address.
#include "row_reduction.cuh"

namespace kiln::native {

constexpr int kMaxWarps = 16;
constexpr int kBlocksPerSm = 2;
constexpr int kStep = kLanes * kVectorsPerStep;
constexpr int kChunk = 2 * kStep;
constexpr int kShortRowsPerBlock = 4;  // the GPU cannot start blocks of one warp as fast as they end

// Deals out the step at `first`, of a row with `count` whole vectors. An aligned load of the row's first or last vector
// could leave the row, so those two are read an element at a time.
template <typename T>
KILN_DEVICE void load_anywhere(const typename T::Bits* start, int64_t first, int64_t count, int lane,
                               Vector (&out)[kVectorsPerStep]) {
  constexpr int kPerVector = RowSplit<T>::kPerVector;
  const int shift = reinterpret_cast<uintptr_t>(start) % sizeof(Vector);
  const auto* aligned = reinterpret_cast<const Vector*>(reinterpret_cast<const char*>(start) - shift);
  const int last = count - 1 - first < kStep ? static_cast<int>(count - 1 - first) : kStep;
  load_vectors<T>(aligned + first, shift, {lane, kLanes}, last, out, first == 0);
#pragma unroll
  for (int i = 0; i < kVectorsPerStep; ++i) {
    const int index = i * kLanes + lane;
    if (index != last && first + index != 0) continue;  // `last` is kStep in any step but the row's last
    const auto* elements = start + (first + index) * kPerVector;
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      const auto* pair = elements + word * T::kPerWord;
      out[i].words[word] = T::kPerWord == 1 ? pair[0] : pair[0] | uint32_t{pair[1]} << 16;
    }
  }
}

// Starts all of a lane's loads in an aligned chunk. `remaining` counts the chunk's vectors from the lane's first one.
template <typename T, bool kEvictsFirst>
KILN_DEVICE void load_chunk(const Vector* own, int remaining, Vector (&out)[2][kVectorsPerStep]) {
#pragma unroll
  for (int i = 0; i < 2 * kVectorsPerStep; ++i) {
    Vector& vector = out[i / kVectorsPerStep][i % kVectorsPerStep];
    vector = i * kLanes < remaining ? load_whole<kEvictsFirst>(own + i * kLanes) : minus_infinity<T>();
  }
}

// Returns whether the request is of the usual kind, for which the kernel has far less code around its loop.
inline bool is_plain(const Rows& logits, const Forward& forward) {
  const int64_t lengths = logits.width | logits.strides[0] | logits.strides[1];
  const auto bytes = reinterpret_cast<uintptr_t>(logits.data) | lengths * element_bytes(logits);
  const bool has_two_axes = logits.rank <= 2 && logits.count <= INT32_MAX;
  return bytes % sizeof(Vector) == 0 && has_two_axes && !forward.id_count && !forward.scaling.temperatures;
}

template <typename T>
KILN_DEVICE const typename T::Bits* plain_row_start(const Rows& rows, uint32_t row) {
  const uint32_t inner_size = rows.sizes[0], outer = rows.rank == 1 ? 0 : row / inner_size;
  const int64_t offset = outer * rows.strides[1] + (row - outer * inner_size) * rows.strides[0];
  return static_cast<const typename T::Bits*>(rows.data) + offset;
}

template <typename T, Extras kExtras, bool kPlain>
__global__ void __launch_bounds__(kMaxWarps* kLanes, kBlocksPerSm)
    row_stats_kernel(int64_t first_block, Rows logits, Forward forward, int warps, bool evicts_first) {
  constexpr int kPerVector = RowSplit<T>::kPerVector;
  __shared__ WarpTotals<kMaxWarps> totals;
  const int64_t block = first_block + blockIdx.x;
  const int64_t row = warps > 1 ? block : block * kShortRowsPerBlock + threadIdx.x / kLanes;
  const int lane = threadIdx.x % kLanes, thread = warps > 1 ? threadIdx.x : lane;
  if (row >= logits.count) return;
  if (kPlain) {  // tells the compiler what `is_plain` has found
    forward.id_count = 0;
    forward.scaling.temperatures = nullptr;
  }
  const auto* start = kPlain ? plain_row_start<T>(logits, row) : row_start<T>(logits, row);
  if (settle_unread(forward, row, logits.width, thread)) return;

  RowReduction<T, kExtras> reduction(forward, row, start);
  const int64_t count = static_cast<uint64_t>(logits.width) / kPerVector, leftover = count * kPerVector + thread;
  const uint32_t element = !kPlain && leftover < logits.width ? start[leftover] : 0;
#pragma unroll 1
  for (int64_t first = thread / kLanes * kChunk; first < count; first += warps * kChunk) {
    const int available = count - first < kChunk ? static_cast<int>(count - first) : kChunk;
    Vector vectors[2][kVectorsPerStep];
    if constexpr (kPlain) {
      const Vector* own = reinterpret_cast<const Vector*>(start) + first + lane;
      if (evicts_first) {
        load_chunk<T, true>(own, available - lane, vectors);
      } else {
        load_chunk<T, false>(own, available - lane, vectors);
      }
      reduction.add(vectors[0], {lane, kLanes}, available);
      if (available > kStep) reduction.add(vectors[1], {lane, kLanes}, available - kStep);
    } else {
#pragma unroll 1
      for (int done = 0; done < available; done += kStep) {
        load_anywhere<T>(start, first + done, count, lane, vectors[0]);
        reduction.add(vectors[0], {lane, kLanes}, available - done);
      }
    }
  }
  if (!kPlain && leftover < logits.width) reduction.add_element(element);

  reduction.merge_lanes();
  if (warps > 1) {
    reduction.publish(totals, thread / kLanes);
    __syncthreads();
    if (thread >= kLanes) return;
    reduction.collect(totals, warps);
  }
  reduction.write(forward, row, logits.width);
}

// Every warp pays for starting a row, so each gets up to two chunks. A short row is split sooner, to end sooner.
inline int warps_for(const Rows& logits) {
  constexpr int64_t kChunkBytes = kChunk * sizeof(Vector);
  int warps = row_bytes(logits) <= kChunkBytes ? 1 : 2;
  while (warps < kMaxWarps && row_bytes(logits) > 2 * warps * kChunkBytes) warps *= 2;
  return warps;
}

void row_stats(const Rows& logits, const Forward& forward, Stream stream) {
  const int warps = warps_for(logits), rows_per_block = warps > 1 ? 1 : kShortRowsPerBlock;
  visit_dtype(logits.dtype, [&](auto type) {
    visit_extras(forward.entropy, forward.scaling.softcap != 0, [&](auto extras) {
      constexpr Extras kExtras = decltype(extras)::value;
      constexpr bool kHasPlain = kExtras != Extras::kAll;  // a soft cap is bound by its arithmetic
      const auto kernel = is_plain(logits, forward) ? row_stats_kernel<decltype(type), kExtras, kHasPlain>
                                                    : row_stats_kernel<decltype(type), kExtras, false>;
      launch("native row_stats", kernel, ceil_div<int64_t>(logits.count, rows_per_block),
             rows_per_block * warps * kLanes, 0, stream, logits, forward, warps, should_evict_first(logits));
    });
  });
}

}  // namespace kiln::native
