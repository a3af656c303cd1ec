#include "serve/logprobs.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace moe::serve {
namespace {

// JSON has no infinity, and OpenAI writes this in its place.
constexpr float kImpossibleLogprob = -9999;

}  // namespace

void FillLogprobs(std::span<const float> logits, int count, Event& event) {
  // Until the sum is known, the candidates hold logits.
  std::vector<Candidate>& best = event.likeliest;
  const size_t kept = std::max(count, 1);
  for (int32_t token = 0; token < std::ssize(logits); ++token) {
    const float logit = logits[token];
    if (std::isnan(logit) || (best.size() == kept && logit <= best.back().logprob)) continue;
    if (best.size() == kept) best.pop_back();
    best.insert(std::ranges::upper_bound(best, logit, std::greater(), &Candidate::logprob),
                {token, logit});
  }
  const float largest = best.front().logprob;
  double sum = 0;
  for (const float logit : logits) sum += std::isnan(logit) ? 0 : std::exp(logit - largest);
  const double log_sum = largest + std::log(sum);
  const auto logprob = [&](float logit) {
    return std::fmax(static_cast<float>(logit - log_sum), kImpossibleLogprob);
  };
  event.logprob = logprob(logits[event.token]);
  if (count == 0) best.clear();
  for (Candidate& candidate : best) candidate.logprob = logprob(candidate.logprob);
}

}  // namespace moe::serve
