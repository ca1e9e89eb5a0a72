// The three element types, converted a 32-bit word at a time.
#pragma once

#include "platform.cuh"

#if !defined(__HIP__)
#include <cuda_fp16.h>
#endif

namespace kiln {

struct Float32 {
  using Bits = uint32_t;
  static constexpr int kPerWord = 1;
  static constexpr uint32_t kMinusInfinityWord = 0xff800000u;

  static KILN_DEVICE float get(uint32_t word, int) { return __uint_as_float(word); }
  static KILN_DEVICE uint32_t pack(float value, float) { return __float_as_uint(value); }
  static KILN_DEVICE uint32_t max(uint32_t a, uint32_t b) { return pack(fmaxf(get(a, 0), get(b, 0)), 0); }
};

struct Float16 {
  using Bits = uint16_t;
  static constexpr int kPerWord = 2;
  static constexpr uint32_t kMinusInfinityWord = 0xfc00fc00u;

  static KILN_DEVICE float get(uint32_t word, int half) {
    const auto bits = static_cast<Bits>(word >> (16 * half));
#if defined(__HIP__)
    return __builtin_bit_cast(_Float16, bits);
#else
    return __half2float(__ushort_as_half(bits));
#endif
  }

  static KILN_DEVICE uint32_t pack(float low, float high) {
#if defined(__HIP__)
    const auto round = [](float x) -> uint32_t { return __builtin_bit_cast(Bits, static_cast<_Float16>(x)); };
    return round(low) | round(high) << 16;
#else
    const __half2_raw pair = __floats2half2_rn(low, high);
    return pair.x | static_cast<uint32_t>(pair.y) << 16;
#endif
  }

  static KILN_DEVICE uint32_t max(uint32_t a, uint32_t b) {
#if __CUDA_ARCH__ >= 800
    asm("max.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
#else
    return pack(fmaxf(get(a, 0), get(b, 0)), fmaxf(get(a, 1), get(b, 1)));
#endif
  }
};

struct BFloat16 {
  using Bits = uint16_t;
  static constexpr int kPerWord = 2;
  static constexpr uint32_t kMinusInfinityWord = 0xff80ff80u;

  static KILN_DEVICE float get(uint32_t word, int half) {
    return __uint_as_float(half ? word & 0xffff0000u : word << 16);
  }

  static KILN_DEVICE uint32_t pack(float low, float high) {
#if __CUDA_ARCH__ >= 800
    uint32_t word;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
#else
    return round_to_even(low) | round_to_even(high) << 16;
#endif
  }

  static KILN_DEVICE uint32_t max(uint32_t a, uint32_t b) {
#if __CUDA_ARCH__ >= 800
    asm("max.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
#else
    return __float_as_uint(fmaxf(get(a, 0), get(b, 0))) >> 16 | __float_as_uint(fmaxf(get(a, 1), get(b, 1)));
#endif
  }

  static KILN_DEVICE uint32_t round_to_even(float value) {
    const uint32_t bits = __float_as_uint(value);
    return value != value ? 0x7fffu : (bits + 0x7fffu + (bits >> 16 & 1)) >> 16;
  }
};

template <typename T>
KILN_DEVICE float load(const typename T::Bits* address) {
  return T::get(*address, 0);
}

template <typename T>
KILN_DEVICE void store(typename T::Bits* address, float value) {
  *address = static_cast<typename T::Bits>(T::pack(value, 0));
}

template <typename Visitor>
void visit_dtype(DType dtype, Visitor visitor) {
  switch (dtype) {
    case DType::kFloat32: return visitor(Float32{});
    case DType::kFloat16: return visitor(Float16{});
    case DType::kBFloat16: return visitor(BFloat16{});
  }
  throw std::invalid_argument("kiln_ops: unknown element type");
}

}  // namespace kiln
