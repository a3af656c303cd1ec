// The optimisers.

#include "ops/select/probe/samples/topic.h"

namespace moe::probe {
namespace {

// Whole vectors with a tail, and the work of several blocks.
std::vector<Dims> ParameterSizes(const Samples& samples) {
  return samples.Among<Dims>({{5, 37}}, {{33, 264}});
}

// The gradient is clipped. The second moment must not be negative.
template <int kMoments>
void OfOptimiser(Samples& samples) {
  for (const Dims& dims : ParameterSizes(samples)) {
    const auto next = [&] { return samples.random().Values(dims); };
    Case sample{Cat(dims), {next(), Floats({1}, {9}), ThirdStep(0.3, 2), next()}};
    for (int i = 0; i < kMoments; ++i) sample.inputs.push_back(i == 1 ? Squared(next()) : next());
    samples.Add(std::move(sample));
  }
}

void OfSumSquares(Samples& samples) {
  for (const Dims& dims : ParameterSizes(samples)) {
    samples.Add({Cat(dims), {samples.random().Values(dims), Floats({1}, {3})}});
  }
}

}  // namespace

SampleList UpdateSamples() {
  return {{"adamw", OfOptimiser<2>}, {"sgd", OfOptimiser<1>}, {"sum_squares", OfSumSquares}};
}

}  // namespace moe::probe
