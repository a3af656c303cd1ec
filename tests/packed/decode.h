#pragma once

// The packed formats as docs/quantisation.md gives them, apart from the engine's own decoding.

#include <bit>
#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace moe::test {

inline float ValueOfNibble(std::string_view scheme, int nibble) {
  if (scheme == "int4") return static_cast<float>(nibble - 8);
  const int exponent = nibble >> 1 & 3;
  const float half = nibble % 2 == 1 ? 0.5F : 0;
  const float magnitude = exponent == 0 ? half : std::ldexp(1 + half, exponent - 1);
  return nibble >= 8 ? -magnitude : magnitude;
}

// The values of a byte of codes.
inline std::vector<float> ValuesOfByte(std::string_view scheme, uint8_t byte) {
  if (scheme == "int8") return {static_cast<float>(std::bit_cast<int8_t>(byte))};
  return {ValueOfNibble(scheme, byte % 16), ValueOfNibble(scheme, byte / 16)};
}

// From the bytes of the codes and of the scales.
inline std::vector<float> DecodeWeights(std::string_view scheme, std::string_view codes,
                                        std::string_view scales) {
  const auto byte = [&](size_t at) -> uint32_t { return static_cast<uint8_t>(scales.at(at)); };
  const auto scale = [&](size_t group) {
    if (scheme == "mxfp4") return std::ldexp(1.F, static_cast<int>(byte(group)) - 127);
    return std::bit_cast<float>(byte(2 * group) << 16 | byte(2 * group + 1) << 24);
  };
  std::vector<float> weights;
  for (const char code : codes) {
    for (const float value : ValuesOfByte(scheme, code)) {
      weights.push_back(value * scale(weights.size() / 32));
    }
  }
  return weights;
}

}  // namespace moe::test
