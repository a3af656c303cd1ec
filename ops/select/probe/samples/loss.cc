// What follows the logits: the sampler, the cross entropies and their gradients.

#include <cmath>

#include "ops/select/probe/samples/topic.h"

namespace moe::probe {
namespace {

struct HeadSize {
  int64_t rows, vocabulary, hidden;

  std::string name() const { return Cat(rows, "x", vocabulary); }
};

// The tiled one has two ranges of ids.
std::vector<HeadSize> HeadSizes(const Samples& samples) {
  return samples.Among<HeadSize>({{14, 45, 24}}, {{6, 4107, 16}});
}

// The second row does not count.
Operand TargetsOf(Samples& samples, const HeadSize& size) {
  Operand targets = samples.random().Indices({size.rows}, size.vocabulary);
  targets.ints[1] = -100;
  return ByToken(std::move(targets));
}

// Puts the loss's gradient and plausible log-sums before the forward op's operands.
void MakeBackward(Samples& samples, const HeadSize& size, Case& sample) {
  const float typical = 2 + std::log(static_cast<float>(size.vocabulary));
  sample.inputs.insert(sample.inputs.begin(),
                       {Floats({1}, {1.7}), samples.Rows(size.rows, 1, 0.3, typical)});
}

template <bool kBackward>
void OfCrossEntropy(Samples& samples) {
  for (const HeadSize& size : HeadSizes(samples)) {
    Case sample{
        size.name(),
        {samples.Rows(size.rows, size.vocabulary, 2), TargetsOf(samples, size), Ints({1}, {37})}};
    if (kBackward) MakeBackward(samples, size, sample);
    samples.Add(std::move(sample));
  }
}

template <bool kBackward>
void OfHeadLoss(Samples& samples) {
  for (const HeadSize& size : HeadSizes(samples)) {
    Case sample{.name = size.name(),
                .inputs = {samples.Rows(size.rows, size.hidden, 3),
                           samples.random().Weights({size.vocabulary, size.hidden}),
                           TargetsOf(samples, size), Ints({1}, {37})},
                .attributes = {{"scale", 0.7}}};
    if (kBackward) MakeBackward(samples, size, sample);
    samples.Add(sample);
    if (size.vocabulary > 100) continue;
    // The last shard of a vocabulary, with padding.
    sample.name += "_shard";
    sample.attributes["first_id"] = int64_t{20};
    sample.attributes["vocabulary"] = size.vocabulary + 13;
    samples.Add(std::move(sample));
  }
}

// Rounding changes a draw about once in a million, and these few are always the same.
void OfSample(Samples& samples) {
  const std::vector<SamplingSettings> kinds = {{.temperature = 0},
                                               {.temperature = 1},
                                               {.temperature = 3, .top_k = 5},
                                               {.temperature = 1.5, .top_p = 0.3},
                                               {.temperature = 0.8, .top_p = 0.9, .top_k = 50}};
  constexpr int64_t kRows = 10;
  for (const int64_t vocabulary : samples.Among<int64_t>({101}, {4107})) {
    samples.Add({Cat(kRows, "x", vocabulary),
                 {By(Symbol::kOutputs, samples.random().Values({kRows, vocabulary}, 3, -2)),
                  SamplingRows(kRows, kinds)}});
  }
}

}  // namespace

SampleList LossSamples() {
  return {{"cross_entropy", OfCrossEntropy<false>},
          {"cross_entropy_grad", OfCrossEntropy<true>},
          {"head_loss", OfHeadLoss<false>},
          {"head_loss_grad", OfHeadLoss<true>},
          {"sample", OfSample}};
}

}  // namespace moe::probe
