#pragma once

// Weights as codes of 4 or 8 bits, with a scale for each 32 along a row: weight = value * scale.
// For host and device code alike.
//
//   Packing  A code's value                 Scale
//   int8     The byte, signed               bf16, of either sign
//   int4     The nibble less 8              bf16, of either sign
//   mxfp4    E2M1: 0, .5, 1, 1.5, 2, 3, 4,  E8M0: 2 to the power of the byte less 127. Kernels may
//            6, and the top bit negates     take a scale under 2^-90 for zero, and one over 2^33
//                                           for infinite, which the byte 255 always is
//
// Weight 2i is in the low half of byte i, as in published MXFP4 checkpoints.

#include <cstdint>
#include <optional>
#include <string_view>

#include "ops/base/arithmetic.h"
#include "ops/base/dtype.h"

namespace moe {

enum class Packing : uint8_t { kInt8, kInt4, kMxfp4 };
inline constexpr Packing kPackings[] = {Packing::kInt8, Packing::kInt4, Packing::kMxfp4};

// The weights that share a scale.
inline constexpr int kPackedGroup = 32;

MOE_HOST_DEVICE constexpr int CodesPerByte(Packing packing) {
  return packing == Packing::kInt8 ? 1 : 2;
}
MOE_HOST_DEVICE constexpr int GroupBytes(Packing packing) {
  return kPackedGroup / CodesPerByte(packing);
}
MOE_HOST_DEVICE constexpr DType ScaleTypeOf(Packing packing) {
  return packing == Packing::kMxfp4 ? DType::kU8 : DType::kBF16;
}

// Twice the value of an E2M1 code, which is a whole number.
MOE_HOST_DEVICE constexpr int DoubledE2m1(int code) {
  const int magnitude = static_cast<int>(0xC8643210U >> (code & 7) * 4 & 15);
  return (code & 8) != 0 ? -magnitude : magnitude;
}

// The value of code `index` of a run.
MOE_HOST_DEVICE constexpr float ValueOfCode(Packing packing, const uint8_t* codes, int64_t index) {
  if (packing == Packing::kInt8) return static_cast<int8_t>(codes[index]);
  const int nibble = codes[index >> 1] >> (index & 1) * 4 & 15;
  return packing == Packing::kInt4 ? static_cast<float>(nibble - 8)
                                   : 0.5F * static_cast<float>(DoubledE2m1(nibble));
}

// Scale `index` of a run, as the bits of an f32.
MOE_HOST_DEVICE constexpr uint32_t BitsOfScale(Packing packing, const uint8_t* scales,
                                               int64_t index) {
  if (packing != Packing::kMxfp4) {
    return uint32_t{scales[2 * index]} << 16 | uint32_t{scales[2 * index + 1]} << 24;
  }
  return scales[index] == 0 ? 1U << 22 : uint32_t{scales[index]} << 23;
}

// "int8", "int4", "mxfp4"
std::string_view NameOf(Packing packing);
std::optional<Packing> ParsePacking(std::string_view name);

class Attributes;
// Of a validated node, from its attribute `scheme`.
Packing PackingOf(const Attributes& attributes);

}  // namespace moe
