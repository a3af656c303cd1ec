// The language-model loss and its gradient.

#include <cmath>

#include "ops/cpu/highway/kernels.h"

namespace moe::cpu::highway {
namespace {

float CountedTargets(const Tensor& count) {
  return static_cast<float>(std::max(*count.as<const int32_t>(), 1));
}

void MeanLoss(const Launch& op) {
  const int64_t rows = op.in(0).rows().Live(), vocabulary = op.in(0).dims[1];
  const auto* logits = op.in(0).as<const float>();
  const auto* targets = op.in(1).as<const int32_t>();
  auto* const log_sums = op.out(1).as<float>();
  const auto counts = [&](int64_t row) { return targets[row] >= 0 && targets[row] < vocabulary; };
  op.ForRows(rows, vocabulary, [&](int64_t row, float* x) {
    log_sums[row] = 0;
    if (!counts(row)) return;
    op.Load(op.in(0), row * vocabulary, x, vocabulary);
    const float largest = op.simd.largest(x, vocabulary);
    log_sums[row] = largest + std::log(op.simd.exponentiate(x, largest, 1, vocabulary));
  });
  double sum = 0;
  for (int64_t row = 0; row < rows; ++row) {
    if (counts(row)) sum += double{log_sums[row]} - logits[row * vocabulary + targets[row]];
  }
  *op.out(0).as<float>() = static_cast<float>(sum / CountedTargets(op.in(2)));
}

void LogitGradients(const Launch& op) {
  const int64_t vocabulary = op.out().dims[1];
  float dloss = 0;
  op.Load(op.in(0), 0, &dloss, 1);
  const float scale = dloss / CountedTargets(op.in(4));
  op.ForRows(op.out().rows().Live(), vocabulary, [&](int64_t row, float* /*scratch*/) {
    float* const dlogits = op.out().as<float>() + row * vocabulary;
    const int32_t target = op.in(3).as<const int32_t>()[row];
    if (target < 0 || target >= vocabulary) {
      std::fill_n(dlogits, vocabulary, 0.F);
      return;
    }
    op.Load(op.in(2), row * vocabulary, dlogits, vocabulary);
    op.simd.exponentiate(dlogits, op.in(1).as<const float>()[row], 1, vocabulary);
    dlogits[target] -= 1;
    op.simd.scale(dlogits, scale, vocabulary);
  });
}

}  // namespace

Recipe CrossEntropy(const Problem& problem) { return {problem.inputs[0].dims[1], MeanLoss}; }

Recipe CrossEntropyGrad(const Problem& /*problem*/) { return {.compute = LogitGradients}; }

}  // namespace moe::cpu::highway
