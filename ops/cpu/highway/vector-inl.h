// Loads, stores and functions of one vector. Highway includes this once for each target.

#if defined(MOE_OPS_CPU_HIGHWAY_VECTOR_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MOE_OPS_CPU_HIGHWAY_VECTOR_INL_H_
#undef MOE_OPS_CPU_HIGHWAY_VECTOR_INL_H_
#else
#define MOE_OPS_CPU_HIGHWAY_VECTOR_INL_H_
#endif

#include <hwy/highway.h>

#include <cstring>

#include "ops/cpu/highway/simd.h"

HWY_BEFORE_NAMESPACE();
namespace moe::cpu::highway::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Bf16 = uint16_t;
using Floats = hn::CappedTag<float, kMaxLanes>;
using Vector = hn::Vec<Floats>;
constexpr Floats kFloats;
constexpr hn::Rebind<int32_t, Floats> kInts;
constexpr hn::Rebind<uint32_t, Floats> kWords;
constexpr hn::Rebind<Bf16, Floats> kHalves;
constexpr int kLanes = hn::MaxLanes(kFloats);

HWY_INLINE Vector Splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE float Sum(Vector v) { return hn::GetLane(hn::SumOfLanes(kFloats, v)); }

HWY_INLINE Vector Read(const float* source) { return hn::LoadU(kFloats, source); }
HWY_INLINE Vector Read(const Bf16* source) {
  return hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::PromoteTo(kWords, hn::LoadU(kHalves, source))));
}

HWY_INLINE void Write(Vector v, float* target) { hn::StoreU(v, kFloats, target); }
// As FloatToBf16. Highway's own conversion truncates.
HWY_INLINE void Write(Vector v, Bf16* target) {
  const auto bits = hn::BitCast(kWords, v);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kWords, 1));
  const auto rounded = hn::Add(hn::Add(bits, odd), hn::Set(kWords, 0x7FFF));
  const auto quiet = hn::Or(bits, hn::Set(kWords, 0x400000));
  const auto chosen = hn::IfThenElse(hn::RebindMask(kWords, hn::IsNaN(v)), quiet, rounded);
  hn::StoreU(hn::DemoteTo(kHalves, hn::BitCast(kInts, hn::ShiftRight<16>(chosen))), kHalves,
             target);
}

// These touch only `count` elements of memory. The other lanes read as zero.
template <typename T>
HWY_INLINE Vector Read(const T* source, int64_t count) {
  if (count == kLanes) return Read(source);
  T part[kLanes] = {};
  std::memcpy(part, source, count * sizeof(T));
  return Read(part);
}
template <typename T>
HWY_INLINE void Write(Vector v, T* target, int64_t count) {
  if (count == kLanes) return Write(v, target);
  T part[kLanes];
  Write(v, part);
  std::memcpy(target, part, count * sizeof(T));
}

// Calls body(first, lanes) for each vector's worth of `count`. In a flattened caller the whole
// vectors get a loop of their own, free of the test for a partial one.
template <typename Body>
HWY_INLINE void ForVectors(int64_t count, Body body) {
  int64_t first = 0;
  for (; first + kLanes <= count; first += kLanes) body(first, kLanes);
  if (first < count) body(first, count % kLanes);
}

// For x up to 88, to a few ulp. Below -80 it gives 0, which keeps products clear of denormals.
HWY_INLINE Vector Exp(Vector x) {
  // x = n log 2 + r. Adding 1.5 * 2^23 rounds n to a whole number, and leaves it in the low bits
  // together with the bias of an exponent.
  const Vector magic = Splat(0x1.8p23F + 127);
  const Vector shifted = hn::MulAdd(x, Splat(1.44269504F), magic);
  const Vector n = hn::Sub(shifted, magic);
  // log 2 in two parts, of which the first multiplies exactly.
  const Vector r =
      hn::NegMulAdd(n, Splat(1.42860682e-6F), hn::NegMulAdd(n, Splat(0x1.62E4p-1F), x));
  Vector series = Splat(1 / 720.F);
#pragma GCC unroll 6
  for (const float term : {1 / 120.F, 1 / 24.F, 1 / 6.F, 0.5F, 1.F, 1.F}) {
    series = hn::MulAdd(series, r, Splat(term));
  }
  const Vector power = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kWords, shifted)));
  return hn::IfThenZeroElse(hn::Lt(x, Splat(-80)), hn::Mul(series, power));
}

template <int kLocality = 3>
HWY_INLINE void Prefetch(uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie outside every object.
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, kLocality);
}

// Into the second cache only, which streams from memory quicker than the first.
HWY_INLINE void PrefetchFar(uintptr_t address) { Prefetch<2>(address); }

}  // namespace moe::cpu::highway::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
