#pragma once

// The two 8-bit floats of the OCP's specification. E4M3 has no infinities.

#include <bit>
#include <cstdint>

#include "ops/base/arithmetic.h"
#include "ops/base/dtype.h"

namespace moe {

struct Fp8Format {
  int mantissa_bits;
  int bias;
  float largest;
};

MOE_HOST_DEVICE constexpr Fp8Format FormatOf(DType fp8) {
  return fp8 == DType::kE4M3 ? Fp8Format{3, 7, 448} : Fp8Format{2, 15, 57344};
}

constexpr float PowerOfTwo(int exponent) { return std::bit_cast<float>((exponent + 127) << 23); }

constexpr float Fp8ToFloat(uint8_t code, DType fp8) {
  const auto [mantissa_bits, bias, largest] = FormatOf(fp8);
  const uint32_t sign = (code & 0x80U) << 24;
  const uint32_t rest = code & 0x7FU;
  const uint32_t shifted = rest << (23 - mantissa_bits);
  if (rest == 0x7F || (fp8 == DType::kE5M2 && rest >= 0x7C)) {
    return std::bit_cast<float>(sign | 0x7F800000 | shifted);
  }
  const float magnitude = rest >> mantissa_bits == 0
                              ? static_cast<float>(rest) * PowerOfTwo(1 - bias - mantissa_bits)
                              : std::bit_cast<float>(shifted + ((127 - bias) << 23));
  return sign != 0 ? -magnitude : magnitude;
}

// Rounds to nearest even. Infinities and all else too large saturate, and a NaN stays a NaN.
constexpr uint8_t FloatToFp8(float value, DType fp8) {
  const auto [mantissa_bits, bias, largest] = FormatOf(fp8);
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 24 & 0x80;
  uint32_t bits = std::bit_cast<uint32_t>(value) & 0x7FFFFFFF;
  if (bits > 0x7F800000) return 0x7F;
  if (std::bit_cast<float>(bits) > largest) bits = std::bit_cast<uint32_t>(largest);
  if (const auto magnitude = std::bit_cast<float>(bits); magnitude < PowerOfTwo(1 - bias)) {
    // The last place of this sum is the step of the subnormals.
    const float anchor = PowerOfTwo(24 - bias - mantissa_bits);
    return sign | (std::bit_cast<uint32_t>(magnitude + anchor) - std::bit_cast<uint32_t>(anchor));
  }
  const int dropped = 23 - mantissa_bits;
  bits += (1U << (dropped - 1)) - 1 + (bits >> dropped & 1);
  return sign | ((bits >> dropped) - ((127 - bias) << mantissa_bits));
}

}  // namespace moe
