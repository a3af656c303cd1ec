#include <algorithm>
#include <cstring>
#include <functional>
#include <span>

#include "ops/cpu/reference/kernels.h"
#include "ops/defs/sampling.h"

namespace moe::cpu::reference {
namespace {

// The lowest logit that top_k and top_p keep. `sorted` holds the logits, largest first.
float LowestKept(std::span<const float> sorted, const SamplingSettings& settings) {
  const bool limited = settings.top_k > 0 && settings.top_k < std::ssize(sorted);
  const float lowest = limited ? sorted[settings.top_k - 1] : sorted.back();
  if (settings.top_p >= 1) return lowest;

  const auto mass = [&](double logit) {
    return logit >= lowest ? std::exp((logit - sorted[0]) / settings.temperature) : 0;
  };
  double total = 0;
  for (const float logit : sorted) total += mass(logit);
  double reached = 0;
  for (const float logit : sorted) {
    reached += mass(logit);
    if (reached >= settings.top_p * total) return logit;
  }
  return lowest;
}

int32_t Pick(std::span<const float> logits, const SamplingSettings& settings,
             std::span<float> sorted) {
  const auto largest = std::ranges::max_element(logits, {}, NanAsLowest);
  if (!std::isfinite(*largest)) return kNoSample;
  int32_t best = largest - logits.begin();
  if (!(settings.temperature > 0)) return best;

  std::ranges::transform(logits, sorted.begin(), NanAsLowest);
  std::ranges::sort(sorted, std::greater());
  const float lowest = LowestKept(sorted, settings);
  double best_score = -INFINITY;
  for (int32_t token = 0; token < std::ssize(logits); ++token) {
    const double logit = NanAsLowest(logits[token]);
    const double score = (logit - *largest) / settings.temperature + GumbelNoise(settings, token);
    if (logit >= lowest && score > best_score) {
      best = token;
      best_score = score;
    }
  }
  return best;
}

}  // namespace

int64_t SampleWorkspace(const Problem& problem) {
  return problem.inputs[0].columns() * sizeof(float);
}

void Sample(const Launch& op) {
  const size_t vocabulary = op.in(0).columns();
  for (int64_t row = 0; row < op.out().rows().Live(); ++row) {
    SamplingSettings settings;
    std::memcpy(&settings, op.in(1).as<const std::byte>() + row * sizeof(settings),
                sizeof(settings));
    op.out().as<int32_t>()[row] =
        Pick({op.in(0).as<const float>() + row * vocabulary, vocabulary}, settings,
             {static_cast<float*>(op.call.workspace), vocabulary});
  }
}

}  // namespace moe::cpu::reference
