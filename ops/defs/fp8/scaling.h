#pragma once

// The rule of quantisation, with the same bits in host and device code. A quantised matrix is FP8
// codes with f32 scales, and value = code * scale.
//   amax   the largest finite magnitude among the values that share a scale
//   scale  max(amax, kSmallestAmax) / the format's largest number, so always finite and positive
//   code   x * (1 / scale), rounded to nearest even. Too large a number saturates, as does an
//          infinity, and a NaN stays a NaN

#include <cfloat>
#include <cstdint>

#include "ops/base/arithmetic.h"
#include "ops/base/fp8.h"

namespace moe {

// A scale serves this many values of a row, or this many rows and columns of weights.
inline constexpr int kScaleBlock = 128;
// Keeps a scale's reciprocal finite, and the product of two scales a normal number.
inline constexpr float kSmallestAmax = 0x1p-40F;

MOE_HOST_DEVICE constexpr int64_t ScaleBlocks(int64_t extent) {
  return CeilDiv(extent, kScaleBlock);
}

// The most blocks that quantise_columns can fill, however `rows` fall to the experts.
MOE_HOST_DEVICE constexpr int64_t MostColumnBlocks(int64_t rows, int64_t experts) {
  const int64_t blocks = (rows + experts * (kScaleBlock - 1)) / kScaleBlock;
  return blocks < rows ? blocks : rows;
}

MOE_HOST_DEVICE constexpr float RaiseAmax(float amax, float value) {
  const float magnitude = value < 0 ? -value : value;
  return magnitude > amax && magnitude <= FLT_MAX ? magnitude : amax;
}

// An amax that is not finite counts as 0.
MOE_HOST_DEVICE constexpr float ScaleOf(float amax, DType fp8) {
  return RaiseAmax(kSmallestAmax, amax) / FormatOf(fp8).largest;
}

MOE_HOST_DEVICE constexpr float ReciprocalOf(float scale) { return 1 / scale; }

constexpr uint8_t CodeOf(float value, float reciprocal, DType fp8) {
  return FloatToFp8(value * reciprocal, fp8);
}

}  // namespace moe
