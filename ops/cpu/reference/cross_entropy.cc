// The language-model loss and its gradient.

#include "ops/cpu/reference/decoder_gradients.h"

namespace moe::cpu::reference {
namespace {

bool Counts(int32_t target, const Matrix& logits) {
  return target >= 0 && target < logits.columns();
}

double Divisor(const Tensor& count) { return std::max(*count.as<const int32_t>(), 1); }

double LogSumExp(const Matrix& x, int64_t row) {
  double largest = -INFINITY, total = 0;
  for (int64_t i = 0; i < x.columns(); ++i) largest = std::max(largest, x(row, i));
  for (int64_t i = 0; i < x.columns(); ++i) total += std::exp(x(row, i) - largest);
  return largest + std::log(total);
}

}  // namespace

void CrossEntropy(const Launch& op) {
  const Matrix logits(op.in(0)), log_sums(op.out(1));
  const auto* targets = op.in(1).as<const int32_t>();
  op.Generate(op.out(1), [&](int64_t row, int64_t) {
    return Counts(targets[row], logits) ? LogSumExp(logits, row) : 0;
  });
  double sum = 0;
  for (int64_t row = 0; row < op.in(0).rows().Live(); ++row) {
    if (Counts(targets[row], logits)) sum += log_sums[row] - logits(row, targets[row]);
  }
  Matrix(op.out(0)).Set(0, 0, sum / Divisor(op.in(2)));
}

void CrossEntropyGrad(const Launch& op) {
  const Matrix log_sums(op.in(1)), logits(op.in(2));
  const auto* targets = op.in(3).as<const int32_t>();
  const double scale = Matrix(op.in(0))[0] / Divisor(op.in(4));
  op.Generate(op.out(), [&](int64_t row, int64_t i) {
    if (!Counts(targets[row], logits)) return 0.0;
    return scale * (std::exp(logits(row, i) - log_sums[row]) - (i == targets[row] ? 1 : 0));
  });
}

}  // namespace moe::cpu::reference
