// The sampler, without sorting the vocabulary or drawing noise for tokens that cannot win.

#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <numeric>
#include <span>

#include "ops/cpu/highway/kernels.h"
#include "ops/defs/sampling.h"

namespace moe::cpu::highway {
namespace {

// GumbelNoise stays below -log(2^-33).
constexpr float kMostNoise = 23;

// Copies the logits that are at least `lowest`, which leaves out every NaN.
std::span<float> KeepFrom(float lowest, std::span<const float> logits, float* kept) {
  size_t count = 0;
  for (const float logit : logits) {
    kept[count] = logit;
    count += logit >= lowest ? 1 : 0;
  }
  return {kept, count};
}

float LowestByTopK(std::span<const float> logits, int64_t top_k, float* scratch) {
  constexpr float kLowest = std::numeric_limits<float>::lowest();
  if (top_k <= 0 || top_k >= std::ssize(logits)) return kLowest;
  const std::span<float> kept = KeepFrom(kLowest, logits, scratch);
  if (top_k >= std::ssize(kept)) return kLowest;
  std::ranges::partial_sort(kept, kept.begin() + top_k, std::greater());
  return kept[top_k - 1];
}

float LowestByTopP(const Simd& simd, std::span<const float> logits, float lowest, float largest,
                   const SamplingSettings& settings, float* scratch) {
  const std::span<float> kept = KeepFrom(lowest, logits, scratch);
  const float coldness = std::min(1 / settings.temperature, std::numeric_limits<float>::max());
  simd.exponentiate(kept.data(), largest, coldness, std::ssize(kept));
  const double total = std::reduce(kept.begin(), kept.end(), 0.0);

  // Tokens lighter than this hold less than the share 1 - top_p between them.
  const double light = 0.5 * (1 - settings.top_p) * total / kept.size();
  const float bound = largest + settings.temperature * std::log(std::min(light, 1.0));
  const std::span<float> heavy = KeepFrom(std::max(lowest, bound), logits, scratch);
  // A heap yields only as many as are needed.
  std::ranges::make_heap(heavy);
  double reached = 0;
  for (auto end = heavy.end(); end != heavy.begin(); std::pop_heap(heavy.begin(), end--)) {
    reached += std::exp((heavy[0] - largest) * coldness);
    if (reached >= settings.top_p * total) return heavy[0];
  }
  return lowest;
}

int32_t Pick(const Simd& simd, std::span<const float> logits, const SamplingSettings& settings,
             float* scratch) {
  const float largest = simd.largest(logits.data(), std::ssize(logits));
  if (!std::isfinite(largest)) return kNoSample;
  int32_t best = std::ranges::find(logits, largest) - logits.begin();
  if (!(settings.temperature > 0)) return best;

  float lowest = LowestByTopK(logits, settings.top_k, scratch);
  if (settings.top_p < 1) lowest = LowestByTopP(simd, logits, lowest, largest, settings, scratch);

  float best_score = GumbelNoise(settings, best);
  for (int32_t token = 0; token < std::ssize(logits); ++token) {
    if (!(logits[token] >= lowest)) continue;
    const float z = (logits[token] - largest) / settings.temperature;
    if (z + kMostNoise < best_score) continue;
    const float score = z + GumbelNoise(settings, token);
    if (score > best_score || (score == best_score && token < best)) {
      best = token;
      best_score = score;
    }
  }
  return best;
}

}  // namespace

Recipe Sample(const Problem& problem) {
  const int64_t vocabulary = problem.inputs[0].dims[1];
  return {vocabulary, [=](const Launch& op) {
            op.ForRows(op.out().rows().Live(), vocabulary, [&](int64_t row, float* scratch) {
              SamplingSettings settings;
              std::memcpy(&settings, ElementAt(op.in(1), row * kSamplingWords), sizeof(settings));
              const std::span logits(op.in(0).as<const float>() + row * vocabulary, vocabulary);
              op.out().as<int32_t>()[row] = Pick(op.simd, logits, settings, scratch);
            });
          }};
}

}  // namespace moe::cpu::highway
