#pragma once

// Making FP8 codes and reading them. The hardware does it from sm_89 on, with the bits of
// ops/base/fp8.h.

#include <cuda_fp16.h>

#include "ops/cuda/kernels/elements.cuh"
#include "ops/defs/fp8/scaling.h"

namespace moe::cuda {

#if __CUDA_ARCH__ >= 890

// Four codes, the first in the lowest byte.
__device__ __forceinline__ uint32_t PackCodes(float a, float b, float c, float d, DType format) {
  uint16_t low, high;
  if (format == DType::kE4M3) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(low) : "f"(b), "f"(a));
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(high) : "f"(d), "f"(c));
  } else {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(low) : "f"(b), "f"(a));
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(high) : "f"(d), "f"(c));
  }
  return __byte_perm(low, high, 0x5410);
}

// Two E4M3 codes as two f16.
__device__ __forceinline__ uint32_t WidenCodes(uint16_t codes) {
  uint32_t halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(codes));
  return halves;
}

#else

// Too long to repeat in every step of an unrolled loop.
static __device__ __noinline__ uint32_t PackCodes(float a, float b, float c, float d,
                                                  DType format) {
  const auto pack = [&](DType fp8) {
    return FloatToFp8(a, fp8) | FloatToFp8(b, fp8) << 8 | FloatToFp8(c, fp8) << 16 |
           uint32_t{FloatToFp8(d, fp8)} << 24;
  };
  return format == DType::kE4M3 ? pack(DType::kE4M3) : pack(DType::kE5M2);
}

// Moved into an f16's fields, a code is 2^-8 of its value. Only a NaN carries into the top bit of
// the exponent.
__device__ __forceinline__ uint32_t WidenCodes(uint16_t codes) {
  const uint32_t spread = __byte_perm(codes, 0, 0x1404);
  const uint32_t fields = (spread & 0x7F007F00) >> 1;
  const uint32_t small = (spread & 0x80008000) | fields | ((fields + 0x00800080) & 0x40004000);
  uint32_t halves;
  asm("mul.f16x2 %0, %1, %2;" : "=r"(halves) : "r"(small), "r"(0x5C005C00));
  return halves;
}

#endif

__device__ __forceinline__ float ValueOfCode(uint8_t code, DType format) {
  // E5M2 is the upper half of an f16.
  return __half2float(__ushort_as_half(format == DType::kE4M3 ? WidenCodes(code) : code << 8));
}

__device__ __forceinline__ float AmaxOf(const Floats<kVector>& values, float amax = 0) {
#pragma unroll
  for (const float value : values.at) amax = RaiseAmax(amax, value);
  return amax;
}

__device__ __forceinline__ uint2 CodesOf(const Floats<kVector>& values, float reciprocal,
                                         DType format) {
  const Floats<kVector> x = Map([&](float value) { return value * reciprocal; }, values);
  return {PackCodes(x.at[0], x.at[1], x.at[2], x.at[3], format),
          PackCodes(x.at[4], x.at[5], x.at[6], x.at[7], format)};
}

// kVector values from `index` on, of which `count` exist and the others are 0. With a Run of
// kVector, all exist or none.
template <typename R>
__device__ __forceinline__ Floats<kVector> LoadSome(const void* base, int64_t index, int count) {
  Floats<kVector> values{};
  if constexpr (R::kPackedBf16) {
    // Unpacking within the condition would wait for each load before the next is issued.
    const auto* bits = reinterpret_cast<const uint4*>(static_cast<const bf16*>(base) + index);
    values = Unpack(count > 0 ? uint4(*bits) : uint4{});
  } else if constexpr (R::kLength == kVector) {
    if (count > 0) values = R::Load(base, index);
  } else {
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      if (i < count) values.at[i] = R::Load(base, index + i).at[0];
    }
  }
  return values;
}

// The first `count` codes of a uint2 or a uint4. If they are `whole`, that is all or none.
template <typename Codes>
__device__ __forceinline__ void StoreSome(uint8_t* target, Codes codes, int count, bool whole) {
  if (whole) {
    if (count > 0) *reinterpret_cast<Codes*>(target) = codes;
    return;
  }
  const auto* words = reinterpret_cast<const uint32_t*>(&codes);
#pragma unroll
  for (int i = 0; i < sizeof(Codes); ++i) {
    if (i < count) target[i] = words[i / 4] >> i % 4 * 8;
  }
}

}  // namespace moe::cuda
