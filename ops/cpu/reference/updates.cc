// The optimisers, and what gathers the gradients for them.

#include <cstring>

#include "ops/cpu/reference/kernels.h"
#include "ops/defs/update.h"

namespace moe::cpu::reference {
namespace {

// Sets each master weight p to rule(settings, row, column, p, clipped gradient).
template <typename Rule>
void UpdateMasters(const Launch& op, Rule rule) {
  const Matrix gradient(op.in(0)), master(op.in(3));
  const double squares = Matrix(op.in(1))[0];
  UpdateSettings settings{};
  std::memcpy(&settings, op.in(2).data, sizeof(settings));
  if (!op.attributes.Bool("decays")) settings.weight_decay = 0;
  const double clip =
      settings.max_norm == 0 ? 1 : std::min(1.0, settings.max_norm / (std::sqrt(squares) + 1e-6));
  op.Generate(op.out(), [&](int64_t row, int64_t i) {
    if (std::isfinite(squares)) {
      master.Set(row, i, rule(settings, row, i, master(row, i), clip * gradient(row, i)));
    }
    return master(row, i);
  });
}

}  // namespace

void Adamw(const Launch& op) {
  const Matrix first(op.in(4)), second(op.in(5));
  UpdateMasters(op, [&](const UpdateSettings& s, int64_t row, int64_t i, double p, double g) {
    first.Set(row, i, first(row, i) + s.first_share * (g - first(row, i)));
    second.Set(row, i, second(row, i) + s.second_share * (g * g - second(row, i)));
    const double rate = s.rate;
    const double spread = std::sqrt(second(row, i)) / s.second_correction + s.epsilon;
    return p * (1 - rate * s.weight_decay) - rate / s.first_correction * first(row, i) / spread;
  });
}

void AddInto(const Launch& op) {
  const Matrix sum(op.in(0)), x(op.in(1));
  op.Generate(op.in(0), [&](int64_t row, int64_t i) { return sum(row, i) + x(row, i); });
}

void Sgd(const Launch& op) {
  const Tensor& first = op.in(4);
  UpdateMasters(op, [&](const UpdateSettings& s, int64_t row, int64_t i, double p, double g) {
    double direction = g + s.weight_decay * p;
    if (first.present()) {
      direction += s.momentum * Matrix(first)(row, i);
      Matrix(first).Set(row, i, direction);
    }
    return p - s.rate * direction;
  });
}

void SumSquares(const Launch& op) {
  const Matrix x(op.in(0));
  double sum = op.in(1).present() ? Matrix(op.in(1))[0] : 0;
  for (int64_t row = 0; row < op.in(0).dims[0]; ++row) sum += Dot(x, row, x, row);
  Matrix(op.out()).Set(0, 0, sum);
}

}  // namespace moe::cpu::reference
