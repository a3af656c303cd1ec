#pragma once

// Reading and writing runs of f32 or bf16 elements as floats.

#include <cuda_bf16.h>

#include <cstdint>

#include "ops/base/dtype.h"

namespace moe::cuda {

using bf16 = __nv_bfloat16;

// The elements in 16 bytes of bf16.
inline constexpr int kVector = 8;

template <int N>
struct Floats {
  float at[N];
};

template <typename T, int N>
struct alignas(N == 1 ? sizeof(T) : 16) Packed {
  T at[N];
};

__device__ __forceinline__ uint32_t PackBf16(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

__device__ __forceinline__ Floats<kVector> Unpack(const uint4& bits) {
  const uint32_t pairs[] = {bits.x, bits.y, bits.z, bits.w};
  Floats<kVector> values;
#pragma unroll
  for (int i = 0; i < kVector / 2; ++i) {
    values.at[2 * i] = __uint_as_float(pairs[i] << 16);
    values.at[2 * i + 1] = __uint_as_float(pairs[i] & 0xFFFF0000);
  }
  return values;
}

// Runs of N elements of type T, N being 1 or kVector. A run of kVector starts at a multiple of it.
template <typename Element, int N>
struct Run {
  using T = Element;
  static constexpr int kLength = N;
  static constexpr bool kPackedBf16 = sizeof(T) == 2 && N == kVector;

  static __device__ __forceinline__ Floats<N> Load(const void* base, int64_t index) {
    const T* start = static_cast<const T*>(base) + index;
    if constexpr (kPackedBf16) {
      return Unpack(uint4(*reinterpret_cast<const uint4*>(start)));
    } else {
      const auto packed = *reinterpret_cast<const Packed<T, N>*>(start);
      Floats<N> values;
#pragma unroll
      for (int i = 0; i < N; ++i) values.at[i] = packed.at[i];
      return values;
    }
  }

  static __device__ __forceinline__ void Store(void* base, int64_t index, const Floats<N>& values) {
    T* start = static_cast<T*>(base) + index;
    const float* v = values.at;
    if constexpr (kPackedBf16) {
      *reinterpret_cast<uint4*>(start) = {PackBf16(v[0], v[1]), PackBf16(v[2], v[3]),
                                          PackBf16(v[4], v[5]), PackBf16(v[6], v[7])};
    } else {
      Packed<T, N> packed;
#pragma unroll
      for (int i = 0; i < N; ++i) packed.at[i] = static_cast<T>(v[i]);
      *reinterpret_cast<Packed<T, N>*>(start) = packed;
    }
  }

  // What a value becomes when it is stored.
  static __device__ __forceinline__ float Round(float value) { return static_cast<T>(value); }
};

// Applies `function` to the elements of the runs, place by place.
template <typename Function, int N, typename... Others>
__device__ __forceinline__ Floats<N> Map(Function function, const Floats<N>& first,
                                         const Others&... others) {
  Floats<N> result;
#pragma unroll
  for (int i = 0; i < N; ++i) result.at[i] = function(first.at[i], others.at[i]...);
  return result;
}

template <int N>
__device__ __forceinline__ float Dot(const Floats<N>& a, const Floats<N>& b, float sum = 0) {
#pragma unroll
  for (int i = 0; i < N; ++i) sum = fmaf(a.at[i], b.at[i], sum);
  return sum;
}

// Calls `function` with the longest Run of `dtype` that divides `granule`.
template <typename Function>
auto WithRun(DType dtype, int64_t granule, Function function) {
  const bool whole = granule % kVector == 0;
  if (dtype == DType::kBF16)
    return whole ? function(Run<bf16, kVector>{}) : function(Run<bf16, 1>{});
  return whole ? function(Run<float, kVector>{}) : function(Run<float, 1>{});
}

__device__ __forceinline__ float Sigmoid(float x) { return 1 / (1 + expf(-x)); }

// For results that are rounded to bf16: silu(x) = x / 2 * (1 + tanh(x / 2)), which takes one trip
// to the special-function unit and not two.
__device__ __forceinline__ float FastSwiglu(float gate, float up) {
  const float half = 0.5F * gate;
  float tangent;
  asm("tanh.approx.f32 %0, %1;" : "=f"(tangent) : "f"(half));
  return fmaf(half, tangent, half) * up;
}

// A NaN stays one.
__device__ __forceinline__ float ClampTo(float x, float limit) {
  return fabsf(x) > limit ? copysignf(limit, x) : x;
}

// Unsigned keys in the order of the floats. A NaN ranks as -infinity, and no key is 0.
__device__ __forceinline__ uint32_t RankOf(float value) {
  const uint32_t bits = __float_as_uint(fmaxf(value, -INFINITY) + 0.0F);
  return (bits & 0x80000000) != 0 ? ~bits : bits | 0x80000000;
}

}  // namespace moe::cuda
