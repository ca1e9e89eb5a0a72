// Reads a row 16 bytes at a time, wherever it starts, and never beyond its ends.
#pragma once

#include "elements.cuh"

namespace kiln {

struct alignas(16) Vector {
  uint32_t words[4];
};

constexpr int kLineBytes = 128;

__host__ KILN_DEVICE int element_bytes(const Rows& rows) { return rows.dtype == DType::kFloat32 ? 4 : 2; }
__host__ KILN_DEVICE int64_t row_bytes(const Rows& rows) { return rows.width * element_bytes(rows); }

template <typename T>
KILN_DEVICE const typename T::Bits* row_start(const Rows& rows, int64_t row) {
  if (rows.rank == 1) return static_cast<const typename T::Bits*>(rows.data) + row * rows.strides[0];
  int64_t offset = 0;
#pragma unroll  // a run-time index would copy `rows` to local memory
  for (int axis = 0; axis < kMaxRank; ++axis) {
    const int64_t outer = axis + 1 < rows.rank ? row / rows.sizes[axis] : 0;
    offset += (row - outer * rows.sizes[axis]) * rows.strides[axis];
    row = outer;
  }
  return static_cast<const typename T::Bits*>(rows.data) + offset;
}

// A row as a body of whole vectors between two edges that are read an element at a time. Each edge
// holds at least a vector, so the aligned loads that straddle the body stay inside the row.
template <typename T>
struct RowSplit {
  using Bits = typename T::Bits;
  static constexpr int kPerVector = sizeof(Vector) / sizeof(Bits);
  static constexpr int kPerLine = kLineBytes / sizeof(Bits);

  int head;
  int edge_count;
  int shift;  // bytes from `aligned` to the body
  int64_t vectors;
  const Vector* aligned;

  KILN_DEVICE RowSplit(const Bits* start, int64_t width, int wanted_head = kPerLine) {
    head = width < wanted_head ? static_cast<int>(width) : wanted_head;
    vectors = width - head < kPerVector ? 0 : (width - head) / kPerVector - 1;
    edge_count = static_cast<int>(width - vectors * kPerVector);
    shift = reinterpret_cast<uintptr_t>(start + head) % sizeof(Vector);
    aligned = reinterpret_cast<const Vector*>(reinterpret_cast<const char*>(start + head) - shift);
  }

  KILN_DEVICE int64_t edge_column(int index) const { return index < head ? index : index + vectors * kPerVector; }

  // How many vectors a step of `size` finds from `first` on.
  KILN_DEVICE int available(int64_t first, int size) const {
    return vectors - first < size ? static_cast<int>(vectors - first) : size;
  }
};

template <typename T>
KILN_DEVICE Vector minus_infinity() {
  return {{T::kMinusInfinityWord, T::kMinusInfinityWord, T::kMinusInfinityWord, T::kMinusInfinityWord}};
}

// One 16-byte access, which the compiler may not split even if some words go unused.
template <bool kEvictsFirst = false>
KILN_DEVICE Vector load_whole(const Vector* address) {
  const auto* whole = reinterpret_cast<const uint4*>(address);
  const uint4 value = kEvictsFirst ? load_evicting_first(whole) : *whole;
  return {{value.x, value.y, value.z, value.w}};
}

// A thread's place among the threads that share a step of a row.
struct Turn {
  int thread;
  int threads;
};

template <typename T, int kWordShift, int kCount>
KILN_DEVICE void load_straddling(const Vector* aligned, int bit_shift, Turn turn, int available,
                                 Vector (&out)[kCount], bool omits_first) {
  Vector pairs[kCount][2];
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const int index = i * turn.threads + turn.thread;
    const bool loads = index < available && !(omits_first && i == 0 && index == 0);
    pairs[i][0] = loads ? load_whole(aligned + index) : minus_infinity<T>();
    pairs[i][1] = loads ? load_whole(aligned + index + 1) : minus_infinity<T>();
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      const int low = word + kWordShift, high = low + 1;
      out[i].words[word] = __funnelshift_r(pairs[i][low / 4].words[low % 4], pairs[i][high / 4].words[high % 4],
                                           T::kPerWord == 1 ? 0 : bit_shift);
    }
  }
}

// Deals out the vectors from `shift` bytes past `aligned`, and -inf past `available`. With `omits_first`, a
// first vector that is misaligned is not read.
// Which thread gets a column does not depend on the row's address, so neither does the order of a sum.
template <typename T, int kCount>
KILN_DEVICE void load_vectors(const Vector* aligned, int shift, Turn turn, int available, Vector (&out)[kCount],
                              bool omits_first = false) {
  if (shift == 0) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int index = i * turn.threads + turn.thread;
      out[i] = index < available ? load_whole(aligned + index) : minus_infinity<T>();
    }
    return;
  }
  const int bit_shift = shift % 4 * 8;
  switch (shift / 4) {
    case 0: return load_straddling<T, 0>(aligned, bit_shift, turn, available, out, omits_first);
    case 1: return load_straddling<T, 1>(aligned, bit_shift, turn, available, out, omits_first);
    case 2: return load_straddling<T, 2>(aligned, bit_shift, turn, available, out, omits_first);
    default: return load_straddling<T, 3>(aligned, bit_shift, turn, available, out, omits_first);
  }
}

}  // namespace kiln
