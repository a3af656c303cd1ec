// Integer products of quads, the four bytes in each 32-bit lane, and the quads of packed codes and
// of rows. Only the first part knows instruction sets. Highway includes this once for each target.

#if defined(MOE_OPS_CPU_PACKED_QUADS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MOE_OPS_CPU_PACKED_QUADS_INL_H_
#undef MOE_OPS_CPU_PACKED_QUADS_INL_H_
#else
#define MOE_OPS_CPU_PACKED_QUADS_INL_H_
#endif

#include <array>
#include <bit>

#include "ops/cpu/highway/vector-inl.h"
#include "ops/cpu/packed/routines.h"

HWY_BEFORE_NAMESPACE();
namespace moe::cpu::highway::HWY_NAMESPACE {

using Ints = hn::Vec<decltype(kInts)>;
constexpr int64_t kVectorBytes = int64_t{4} * kLanes;

// Each target has these, for x from -127 to 127:
//   DotQuads(w, x)               The products of signed quads. Not used with kVnni.
//   AddSmall(partial, w, x)      Adds them, for w from 0 to 127, to a partial sum. That may wrap
//                                around, if the sums of its first and of its last two bytes'
//                                products each end within 16 bits.
//   Negated(partial), Total(partial)
// With kVnni, w goes up to 255 and partial sums are whole.
constexpr bool kVnni = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL;

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSSE3 && HWY_TARGET > HWY_AVX3_DL

constexpr hn::Repartition<int16_t, Floats> kPairs;

#if HWY_TARGET == HWY_AVX3
HWY_INLINE Ints PairSums(Ints w, Ints x) { return Ints{_mm512_maddubs_epi16(w.raw, x.raw)}; }
HWY_INLINE Ints Total(Ints sums) { return Ints{_mm512_madd_epi16(sums.raw, _mm512_set1_epi16(1))}; }
HWY_INLINE Ints WithSignOf(Ints w, Ints x) {
  return Ints{_mm512_mask_sub_epi8(x.raw, _mm512_movepi8_mask(w.raw), hn::Zero(kInts).raw, x.raw)};
}
#elif HWY_TARGET == HWY_AVX2
HWY_INLINE Ints PairSums(Ints w, Ints x) { return Ints{_mm256_maddubs_epi16(w.raw, x.raw)}; }
HWY_INLINE Ints Total(Ints sums) { return Ints{_mm256_madd_epi16(sums.raw, _mm256_set1_epi16(1))}; }
HWY_INLINE Ints WithSignOf(Ints w, Ints x) { return Ints{_mm256_sign_epi8(x.raw, w.raw)}; }
#else
HWY_INLINE Ints PairSums(Ints w, Ints x) { return Ints{_mm_maddubs_epi16(w.raw, x.raw)}; }
HWY_INLINE Ints Total(Ints sums) { return Ints{_mm_madd_epi16(sums.raw, _mm_set1_epi16(1))}; }
HWY_INLINE Ints WithSignOf(Ints w, Ints x) { return Ints{_mm_sign_epi8(x.raw, w.raw)}; }
#endif

// The instruction takes one side unsigned, so the weights' signs move to the other.
HWY_INLINE Ints DotQuads(Ints w, Ints x) {
  const auto magnitudes = hn::Abs(hn::BitCast(hn::Repartition<int8_t, Floats>(), w));
  return Total(PairSums(hn::BitCast(kInts, magnitudes), WithSignOf(w, x)));
}
HWY_INLINE Ints AddSmall(Ints partial, Ints w, Ints x) {
  return hn::BitCast(kInts,
                     hn::Add(hn::BitCast(kPairs, partial), hn::BitCast(kPairs, PairSums(w, x))));
}
HWY_INLINE Ints Negated(Ints partial) {
  return hn::BitCast(kInts, hn::Neg(hn::BitCast(kPairs, partial)));
}

#else

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL
// Highway 1.0 tests for AVX512-VNNI but does not enable it, so the intrinsic cannot be inlined.
HWY_INLINE Ints AddSmall(Ints partial, Ints w, Ints x) {
  asm("vpdpbusd %2, %1, %0" : "+v"(partial.raw) : "v"(w.raw), "v"(x.raw));
  return partial;
}
#elif HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON
HWY_INLINE Ints AddSmall(Ints partial, Ints w, Ints x) {
  const int8x16_t a = vreinterpretq_s8_s32(w.raw), b = vreinterpretq_s8_s32(x.raw);
#ifdef __ARM_FEATURE_DOTPROD
  return Ints(vdotq_s32(partial.raw, a, b));
#else
  const int16x8_t low = vmull_s8(vget_low_s8(a), vget_low_s8(b)), high = vmull_high_s8(a, b);
  return Ints(vpadalq_s16(partial.raw, vpaddq_s16(low, high)));
#endif
}
#else
HWY_INLINE Ints AddSmall(Ints partial, Ints w, Ints x) {
  for (int shift = 0; shift < 32; shift += 8) {
    partial = hn::Add(partial, hn::Mul(hn::ShiftRight<24>(hn::ShiftLeftSame(w, shift)),
                                       hn::ShiftRight<24>(hn::ShiftLeftSame(x, shift))));
  }
  return partial;
}
#endif

HWY_INLINE Ints DotQuads(Ints w, Ints x) { return AddSmall(hn::Zero(kInts), w, x); }
HWY_INLINE Ints Negated(Ints partial) { return hn::Neg(partial); }
HWY_INLINE Ints Total(Ints partial) { return partial; }

#endif

HWY_INLINE Ints ReadQuads(const void* source) {
  return hn::LoadU(kInts, static_cast<const int32_t*>(source));
}
HWY_INLINE void WriteQuads(Ints quads, void* target) {
  hn::StoreU(quads, kInts, static_cast<int32_t*>(target));
}

// Codes that AddSmall can take are multiplied as their values plus an offset, and MXFP4's values
// doubled.
constexpr int OffsetOf(Packing packing) {
  if (packing == Packing::kInt8) return kVnni ? 128 : 0;
  return packing == Packing::kInt4 ? 8 : 12;
}

HWY_INLINE Ints Offsets(Packing packing) {
  return hn::Set(kInts, static_cast<int32_t>(OffsetOf(packing) * 0x01010101U));
}

// The partial sum that takes the offset away again, once `x` has been added to it.
HWY_INLINE Ints AddOffset(Ints partial, Packing packing, Ints x) {
  return Negated(AddSmall(Negated(partial), Offsets(packing), x));
}

// 8-bit codes, as they are multiplied.
HWY_INLINE Ints WholeBytes(Ints codes) { return hn::Xor(codes, Offsets(Packing::kInt8)); }

// The low half of each byte, as it is multiplied.
template <Packing kPacking>
HWY_INLINE Ints LowNibbles(Ints codes) {
  const Ints nibbles = hn::And(codes, hn::Set(kInts, 0x0F0F0F0F));
  if constexpr (kPacking == Packing::kInt4) return nibbles;
  alignas(16) static constexpr auto kTable = [] {
    std::array<uint8_t, 16> table{};
    for (int code = 0; code < 16; ++code) table[code] = DoubledE2m1(code) + OffsetOf(kPacking);
    return table;
  }();
#if HWY_TARGET == HWY_SCALAR
  auto bytes = std::bit_cast<std::array<uint8_t, 4>>(hn::GetLane(nibbles));
  for (uint8_t& byte : bytes) byte = kTable[byte];
  return hn::Set(kInts, std::bit_cast<int32_t>(bytes));
#else
  const hn::Repartition<uint8_t, Floats> bytes;
  return hn::BitCast(kInts, hn::TableLookupBytes(hn::LoadDup128(bytes, kTable.data()),
                                                 hn::BitCast(bytes, nibbles)));
#endif
}
template <Packing kPacking>
HWY_INLINE Ints HighNibbles(Ints codes) {
  return LowNibbles<kPacking>(hn::ShiftRight<4>(codes));
}

template <Packing kPacking>
HWY_INLINE float ReadScale(const std::byte* scale) {
  if constexpr (kPacking == Packing::kMxfp4) {
    return std::bit_cast<float>(std::to_integer<uint32_t>(*scale) << 23);
  }
  uint16_t bits = 0;
  std::memcpy(&bits, scale, sizeof(bits));
  return Bf16ToFloat(bits);
}

// What brings the largest magnitudes of groups to 127.
HWY_INLINE Vector FactorsOf(Vector largest) {
  return hn::IfThenElseZero(hn::Ge(largest, Splat(0x1p-100F)), hn::Div(Splat(127), largest));
}

// A group's scale is its largest magnitude over this, which undoes the doubling of MXFP4's values.
constexpr float DivisorOf(Packing packing) { return packing == Packing::kMxfp4 ? 254 : 127; }

HWY_INLINE Vector Evens(Ints pairs) { return hn::BitCast(kFloats, hn::ShiftLeft<16>(pairs)); }
HWY_INLINE Vector Odds(Ints pairs) {
  return hn::BitCast(kFloats, hn::And(pairs, hn::Set(kInts, ~0xFFFF)));
}

// Magnitudes order as their bits do, with a NaN above all, which the scale then carries.
template <size_t kCount>
HWY_INLINE Ints LargestBits(const Vector (&values)[kCount]) {
  Ints bits = hn::Zero(kInts);
  for (const Vector& value : values) bits = hn::Max(bits, hn::BitCast(kInts, hn::Abs(value)));
  return bits;
}

HWY_INLINE const Bf16* RowOf(const PackedProduct& product, int64_t row) {
  return reinterpret_cast<const Bf16*>(product.x) +
         (product.sources != nullptr ? product.sources[row] : row) * product.depth;
}

// Rows of weights that are multiplied together.
constexpr int kPackedColumns = 4;

// Those from number `column` on, of one part. Beyond the last column they repeat it.
template <Packing kPacking>
struct WeightRows {
  static constexpr int64_t kScaleBytes = SizeOf(ScaleTypeOf(kPacking));

  HWY_INLINE WeightRows(const PackedProduct& product, int part, int64_t column)
      : groups(product.depth / kPackedGroup),
        bytes(groups * GroupBytes(kPacking)),
        count(std::min<int64_t>(kPackedColumns, product.columns - column)) {
    for (int64_t j = 0; j < kPackedColumns; ++j) {
      const int64_t row = part * product.part_stride + column + std::min(j, count - 1);
      codes[j] = product.codes + row * bytes;
      scales[j] = product.scales + row * groups * kScaleBytes;
    }
  }

  int64_t groups, bytes;  // Of one row.
  int64_t count;
  const std::byte* codes[kPackedColumns];
  const std::byte* scales[kPackedColumns];
};

// Where the vector that would start at byte `wanted` of a row does. The last one is moved back to
// end with the row.
HWY_INLINE int64_t VectorStart(int64_t wanted, int64_t row_bytes) {
  return std::min(wanted, row_bytes - kVectorBytes);
}

}  // namespace moe::cpu::highway::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
