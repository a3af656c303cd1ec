#pragma once

// Packed weights on their way from memory to the tensor cores: read as they are stored, and widened
// to bf16 in registers, two at a time.

#include <type_traits>

#include "ops/base/tensor.h"
#include "ops/cuda/kernels/tiles.cuh"
#include "ops/defs/packed/packing.h"

namespace moe::cuda {

// Calls function(std::integral_constant<Packing, packing>), on the host or on the device.
#pragma nv_exec_check_disable
template <typename Function>
__host__ __device__ __forceinline__ auto WithPacking(Packing packing, Function function) {
  using enum Packing;
  if (packing == kMxfp4) return function(std::integral_constant<Packing, kMxfp4>());
  if (packing == kInt4) return function(std::integral_constant<Packing, kInt4>());
  return function(std::integral_constant<Packing, kInt8>());
}

// [experts, rows, depth], and an f32 bias for each row.
struct PackedWeights {
  // The arguments are indices of operands.
  static PackedWeights Of(const Call& call, int codes, int scales, int bias) {
    const Dims& dims = call.inputs[codes].dims;
    return {.codes = call.inputs[codes].as<uint4>(),
            .scales = call.inputs[scales].as<uint8_t>(),
            .bias = call.inputs[bias].as<float>(),
            .rows = static_cast<int>(dims[1]),
            .vectors = static_cast<int>(dims[2] / sizeof(uint4))};
  }

  // The first vector of a row. Past an expert's last row, it is that of the last.
  __device__ uint32_t Start(int expert, int row) const {
    return static_cast<uint32_t>(expert * rows + min(row, rows - 1)) * vectors;
  }
  // Past a row's end it is the last again, which does no harm where it meets zeros.
  __device__ int Within(int vector) const { return min(vector, vectors - 1); }
  __device__ float Bias(int expert, int row) const {
    return bias != nullptr ? bias[int64_t{expert} * rows + min(row, rows - 1)] : 0;
  }

  const uint4* codes;
  const uint8_t* scales;
  const float* bias;  // May be null.
  int rows;
  int vectors;  // Of a row.
};

// 16 bytes of codes, and their scale.
template <Packing kPacking>
class CodeVector {
 public:
  static constexpr int kWeights = sizeof(uint4) * CodesPerByte(kPacking);
  // The vectors of bf16 that they become.
  static constexpr int kParts = kWeights / kVector;

  // Sends the scales of `vectors` vectors on their way to L2.
  static __device__ __forceinline__ void PrefetchScales(const PackedWeights& weights,
                                                        uint32_t first, int vectors) {
    constexpr int kASector = 32 / sizeof(Scale) * kAGroup;
#pragma unroll 1
    for (int i = 0; i < vectors + kASector; i += kASector) {
      asm volatile("prefetch.global.L2 [%0];" ::"l"(ScaleOf(weights, first + min(i, vectors - 1))));
    }
  }

  __device__ __forceinline__ void Fetch(const PackedWeights& weights, uint32_t index) {
    asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(codes_.x), "=r"(codes_.y), "=r"(codes_.z), "=r"(codes_.w)
                 : "l"(weights.codes + index));
    if constexpr (sizeof(Scale) == 1) {
      asm volatile("ld.global.u8 %0, [%1];" : "=r"(scale_) : "l"(ScaleOf(weights, index)));
    } else {
      asm volatile("ld.global.u16 %0, [%1];" : "=r"(scale_) : "l"(ScaleOf(weights, index)));
    }
  }

  // Eight weights in their order, each rounded to bf16. For MXFP4 that is exact.
  __device__ __forceinline__ uint4 Widen(int part) const {
    const uint4 values = Values(part);
    if constexpr (!kMxfp4) return Times(values, scale_);
    return Times(Times(values, (127 + kTinyBy) << 7), scale_ << 7);
  }

  // The same in the order 0, 4, 1, 5, 2, 6, 3, 7 and over kShrunkBy, which takes a third less work.
  // An MXFP4 scale above 2^33 counts as infinite.
  static constexpr float kShrunkBy = kPacking == Packing::kMxfp4 ? 0x1p32F : 1;
  __device__ __forceinline__ uint4 WidenInterleaved(int part) const {
    return Times(InterleavedValues(part), kMxfp4 ? min(scale_ + kTinyBy - 32, 255U) << 7 : scale_);
  }

 private:
  using Scale = std::conditional_t<ScaleTypeOf(kPacking) == DType::kU8, uint8_t, bf16>;

  static constexpr bool kMxfp4 = kPacking == Packing::kMxfp4;
  static constexpr int kAGroup = kPackedGroup / kWeights;
  // Times 16 bits, it gives them in both halves of a word.
  static constexpr uint32_t kBoth = 0x00010001;
  // In bf16, whose last seven bits then count ones.
  static constexpr uint32_t k128 = 0x4300 * kBoth;
  // An E2M1 code goes into a bf16 as its sign, the last two bits of its exponent and the first of
  // its fraction. That is the value over 2^126, and subnormal where the code is.
  static constexpr uint32_t kE2m1Bits = 0x81C0 * kBoth;
  static constexpr uint32_t kTinyBy = 126;

  static __device__ const uint8_t* ScaleOf(const PackedWeights& weights, uint32_t index) {
    return weights.scales + uint64_t{index / kAGroup} * sizeof(Scale);
  }

  static __device__ __forceinline__ __nv_bfloat162 AsPair(uint32_t bits) {
    return reinterpret_cast<const __nv_bfloat162&>(bits);
  }
  static __device__ __forceinline__ uint32_t AsBits(const __nv_bfloat162& pair) {
    return reinterpret_cast<const uint32_t&>(pair);
  }
  static __device__ __forceinline__ uint4 Times(uint4 pairs, uint32_t factor) {
    const auto times = [&](uint32_t pair) {
      return AsBits(__hmul2(AsPair(pair), __low2bfloat162(AsPair(factor))));
    };
    return {times(pairs.x), times(pairs.y), times(pairs.z), times(pairs.w)};
  }
  static __device__ __forceinline__ uint32_t Less(uint32_t a, uint32_t b) {
    return AsBits(__hsub2(AsPair(a), AsPair(b)));
  }

  // Byte `first` of the eight in the low half of the result, and byte `second` in the high half.
  // Each is sign-extended.
  static __device__ __forceinline__ uint32_t Spread(uint32_t low, uint32_t high, int first,
                                                    int second) {
    uint32_t halves;
    asm("prmt.b32 %0, %1, %2, %3;"
        : "=r"(halves)
        : "r"(low), "r"(high), "r"(0x8080 | first * 0x11 | second * 0x1100));
    return halves;
  }

  // The bits of `a` where `mask` is set, and of `b` elsewhere. The compiler would take two steps.
  static __device__ __forceinline__ uint32_t Blend(uint32_t mask, uint32_t a, uint32_t b) {
    uint32_t bits;
    asm("lop3.b32 %0, %1, %2, %3, 0xCA;" : "=r"(bits) : "r"(mask), "r"(a), "r"(b));
    return bits;
  }

  // Of the codes at the bottom of the two halves of a word. For int8 that is 128 and the low seven
  // bits, less 128 or, with the sign bit, 256.
  static __device__ __forceinline__ uint32_t IntegerValues(uint32_t halves) {
    if constexpr (kPacking == Packing::kInt4)
      return Less(Blend(0xF * kBoth, halves, k128), k128 + 8 * kBoth);
    return Less(Blend(0x7F * kBoth, halves, k128), Blend(0x80 * kBoth, halves, k128));
  }

  template <typename Pair>
  static __device__ __forceinline__ uint4 FourPairs(Pair pair) {
    return {pair(0), pair(1), pair(2), pair(3)};
  }
  __device__ __forceinline__ uint32_t Word(int index) const {
    const uint32_t words[] = {codes_.x, codes_.y, codes_.z, codes_.w};
    return words[index];
  }

  __device__ __forceinline__ uint4 Values(int part) const {
    return FourPairs([&](int i) {
      if constexpr (kPacking == Packing::kInt8) {
        return IntegerValues(Spread(Word(2 * part), Word(2 * part + 1), 2 * i, 2 * i + 1));
      } else if constexpr (kPacking == Packing::kInt4) {
        return IntegerValues(Spread(Word(part), Word(part) >> 4, i, 4 + i));
      } else {
        // The product has each code twice: once for its sign, and once for the rest.
        constexpr uint32_t kLow = 0x0F0F0F0F;
        return Spread(Word(part) & kLow, Word(part) >> 4 & kLow, i, 4 + i) * 0x1040 & kE2m1Bits;
      }
    });
  }

  __device__ __forceinline__ uint4 InterleavedValues(int part) const {
    if constexpr (kPacking == Packing::kInt8) {
      return FourPairs([&](int i) {
        return IntegerValues(Spread(Word(2 * part), Word(2 * part + 1), i, 4 + i));
      });
    } else if constexpr (kPacking == Packing::kInt4) {
      return FourPairs([&](int i) { return IntegerValues(Word(part) >> 4 * i); });
    } else {
      // Two codes of each half at a time get their signs six bits further from the rest.
      const uint32_t low = Blend(0x0077 * kBoth, Word(part), Word(part) << 6);
      const uint32_t high = Blend(0x8800 * kBoth, Word(part), Word(part) >> 6);
      return {low << 6 & kE2m1Bits, low << 2 & kE2m1Bits, high << 4 & kE2m1Bits, high & kE2m1Bits};
    }
  }

  uint4 codes_;
  uint32_t scale_;
};

// Dynamic shared memory as blocks of bf16, in which each lane has kParts vectors in a row. They are
// permuted to spare the warp conflicts, but only within 128 bytes, or cp.async would be slow.
template <int kParts>
__device__ __forceinline__ uint4& SharedVector(int block, uint32_t index) {
  extern __shared__ __align__(128) uint4 shared_vectors[];
  return shared_vectors[block * kWarp * kParts + (index ^ index / 8 % kParts)];
}

// A lane brings eight weights of each of its quad's two rows of sums, and the eight elements that
// they meet in its quad's column. Any eight will do, since the order of a sum's terms is free.
__device__ __forceinline__ void MultiplyParts(float (&sums)[4], uint4 upper, uint4 lower, uint4 x) {
  const Fragment right{x.x, x.y, x.z, x.w};
  Mma(sums, {upper.x, lower.x, upper.y, lower.y}, right, 0);
  Mma(sums, {upper.z, lower.z, upper.w, lower.w}, right, 1);
}

}  // namespace moe::cuda
