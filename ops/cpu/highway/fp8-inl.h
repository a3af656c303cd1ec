// The routines of simd.h for FP8 codes. Highway includes this once for each target.

#if defined(MOE_OPS_CPU_HIGHWAY_FP8_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MOE_OPS_CPU_HIGHWAY_FP8_INL_H_
#undef MOE_OPS_CPU_HIGHWAY_FP8_INL_H_
#else
#define MOE_OPS_CPU_HIGHWAY_FP8_INL_H_
#endif

#include <cmath>

#include "ops/base/fp8.h"
#include "ops/cpu/highway/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace moe::cpu::highway::HWY_NAMESPACE {

// As Fp8ToFloat, without a denormal on the way.
template <DType kFormat>
HWY_INLINE Vector ReadCodes(const int8_t* source) {
  constexpr Fp8Format kFp8 = FormatOf(kFormat);
  constexpr int kLastFinite = kFormat == DType::kE4M3 ? 0x7E : 0x7B;
  const auto codes = hn::PromoteTo(kInts, hn::LoadU(hn::Rebind<int8_t, Floats>(), source));
  const auto rest = hn::And(codes, hn::Set(kInts, 0x7F));
  const auto shifted = hn::ShiftLeft<23 - kFp8.mantissa_bits>(rest);
  const Vector normal =
      hn::BitCast(kFloats, hn::Add(shifted, hn::Set(kInts, (127 - kFp8.bias) << 23)));
  // This takes away the leading one that a subnormal lacks, and is the smaller only for those.
  const Vector subnormal = hn::MulAdd(normal, Splat(2), Splat(-PowerOfTwo(1 - kFp8.bias)));
  const auto special =
      hn::IfThenElseZero(hn::Gt(rest, hn::Set(kInts, kLastFinite)), hn::Set(kInts, 0x7F800000));
  const auto sign = hn::And(codes, hn::Set(kInts, INT32_MIN));
  return hn::Or(hn::Min(normal, subnormal), hn::BitCast(kFloats, hn::Or(special, sign)));
}

// As FloatToFp8.
template <DType kFormat>
HWY_INLINE void WriteCodes(Vector v, uint8_t* target) {
  constexpr Fp8Format kFp8 = FormatOf(kFormat);
  constexpr int kDropped = 23 - kFp8.mantissa_bits;
  const Vector magnitude = hn::Min(hn::Abs(v), Splat(kFp8.largest));
  const auto bits = hn::BitCast(kInts, magnitude);
  const auto odd = hn::And(hn::ShiftRight<kDropped>(bits), hn::Set(kInts, 1));
  const auto offset = hn::Set(kInts, (1 << (kDropped - 1)) - 1 - ((127 - kFp8.bias) << 23));
  const auto normal = hn::ShiftRight<kDropped>(hn::Add(hn::Add(bits, offset), odd));
  const Vector anchor = Splat(PowerOfTwo(24 - kFp8.bias - kFp8.mantissa_bits));
  const auto subnormal =
      hn::Sub(hn::BitCast(kInts, hn::Add(magnitude, anchor)), hn::BitCast(kInts, anchor));
  const auto small = hn::RebindMask(kInts, hn::Lt(magnitude, Splat(PowerOfTwo(1 - kFp8.bias))));
  const auto sign = hn::And(hn::ShiftRight<24>(hn::BitCast(kInts, v)), hn::Set(kInts, 0x80));
  const auto codes = hn::IfThenElse(hn::RebindMask(kInts, hn::IsNaN(v)), hn::Set(kInts, 0x7F),
                                    hn::Or(hn::IfThenElse(small, subnormal, normal), sign));
  const hn::Rebind<uint8_t, Floats> bytes;
  hn::StoreU(hn::DemoteTo(bytes, codes), bytes, target);
}

template <DType kFormat>
HWY_INLINE void DecodeAs(const std::byte* codes, float scale, float* target, int64_t count) {
  ForVectors(count, [&](int64_t i, int64_t n) HWY_ATTR {
    int8_t part[kLanes] = {};
    std::memcpy(part, codes + i, n);
    Write(hn::Mul(ReadCodes<kFormat>(part), Splat(scale)), target + i, n);
  });
}

template <DType kFormat>
HWY_INLINE void EncodeAs(const float* source, float factor, std::byte* codes, int64_t count) {
  ForVectors(count, [&](int64_t i, int64_t n) HWY_ATTR {
    uint8_t part[kLanes];
    WriteCodes<kFormat>(hn::Mul(Read(source + i, n), Splat(factor)), part);
    std::memcpy(codes + i, part, n);
  });
}

HWY_FLATTEN inline void Decode(const std::byte* codes, DType format, float scale, float* target,
                               int64_t count) {
  if (format == DType::kE4M3) return DecodeAs<DType::kE4M3>(codes, scale, target, count);
  DecodeAs<DType::kE5M2>(codes, scale, target, count);
}

HWY_FLATTEN inline void Encode(const float* source, float factor, DType format, std::byte* codes,
                               int64_t count) {
  if (format == DType::kE4M3) return EncodeAs<DType::kE4M3>(source, factor, codes, count);
  EncodeAs<DType::kE5M2>(source, factor, codes, count);
}

HWY_FLATTEN inline float Amax(const float* x, int64_t count) {
  Vector amax = Splat(0);
  ForVectors(count, [&](int64_t i, int64_t n) HWY_ATTR {
    const Vector magnitude = hn::Abs(Read(x + i, n));
    amax = hn::Max(amax, hn::IfThenElseZero(hn::Lt(magnitude, Splat(INFINITY)), magnitude));
  });
  return hn::GetLane(hn::MaxOfLanes(kFloats, amax));
}

}  // namespace moe::cpu::highway::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
