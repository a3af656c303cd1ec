#pragma once

// The settings and the noise of the sample op, for host and device code alike.

#include <cmath>
#include <cstdint>

#include "ops/base/arithmetic.h"

namespace moe {

// One row of the `settings` operand.
struct SamplingSettings {
  float temperature = 0;  // 0 is greedy.
  float top_p = 1;
  int32_t top_k = 0;     // 0 keeps all.
  int32_t position = 0;  // With the seed it selects the noise, so a draw depends on no other.
  uint64_t seed = 0;
};
inline constexpr int kSamplingWords = sizeof(SamplingSettings) / sizeof(int32_t);

// The token of a row whose largest logit is not finite.
inline constexpr int32_t kNoSample = -1;

// The finaliser of SplitMix64.
MOE_HOST_DEVICE constexpr uint64_t MixBits(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

MOE_HOST_DEVICE inline float GumbelNoise(const SamplingSettings& settings, int32_t token) {
  const uint64_t counter = static_cast<uint64_t>(settings.position) << 32 | token;
  const uint64_t bits = MixBits(MixBits(settings.seed) + (counter + 1) * 0x9E3779B97F4A7C15);
  // The winning draws are the tiny ones, where a float is dense; the factor keeps 1 out of reach.
  const float uniform = (static_cast<float>(bits >> 32) + 0.5F) * 0x1.fffffep-33F;
  return -logf(-log1pf(-uniform));
}

}  // namespace moe
