// The ops that take each row by itself.

#include "ops/cpu/reference/kernels.h"

namespace moe::cpu::reference {
namespace {

void Normalise(const Launch& op, const Tensor& input, const Tensor& weights, const Tensor& output) {
  const Matrix x(input), weight(weights), y(output);
  const int64_t length = weights.dims[0];
  const double epsilon = op.attributes.Float("epsilon");
  op.ParallelFor(output.rows().Live(), [&](int64_t row) {
    for (int64_t first = 0; first < x.columns(); first += length) {
      const double factor = InverseRms(x, row, first, length, epsilon);
      for (int64_t i = 0; i < length; ++i) {
        y.Set(row, first + i, x(row, first + i) * factor * weight[i]);
      }
    }
  });
}

void AddScaled(const Launch& op, double scale) {
  const Matrix a(op.in(0)), b(op.in(1));
  op.Generate(op.out(), [&](int64_t row, int64_t i) { return a(row, i) + scale * b(row, i); });
}

// `weights` is the index of the operands (weight, bias).
void Multiply(const Launch& op, const Tensor& input, int weights, const Tensor& output) {
  const Matrix x(input), weight(op.in(weights)), bias(op.in(weights + 1)), y(output);
  const double scale = op.attributes.Float("scale");
  const int64_t rows = output.rows().Live();
  op.ParallelFor(y.columns(), [&](int64_t i) {
    const double shift = op.in(weights + 1).present() ? bias[i] : 0;
    for (int64_t row = 0; row < rows; ++row) y.Set(row, i, scale * Dot(x, row, weight, i) + shift);
  });
}

}  // namespace

double InverseRms(const Matrix& x, int64_t row, int64_t first, int64_t length, double epsilon) {
  double squares = 0;
  for (int64_t i = first; i < first + length; ++i) squares += x(row, i) * x(row, i);
  return 1 / std::sqrt(squares / length + epsilon);
}

void Add(const Launch& op) { AddScaled(op, op.attributes.Float("scale")); }

void AddRmsNorm(const Launch& op) {
  Add(op);
  Normalise(op, op.out(0), op.in(2), op.out(1));
}

void Clamp(const Launch& op) {
  const Matrix x(op.in(0));
  const double limit = op.attributes.Float("limit");
  op.Generate(op.out(), [&](int64_t row, int64_t i) { return Clamped(x(row, i), limit); });
}

void Embedding(const Launch& op) {
  const auto* ids = op.in(0).as<const int32_t>();
  const Matrix table(op.in(1));
  const double scale = op.attributes.Float("scale");
  op.Generate(op.out(), [&](int64_t row, int64_t i) {
    return ids[row] >= 0 && ids[row] < op.in(1).dims[0] ? scale * table(ids[row], i) : 0;
  });
}

void Linear(const Launch& op) { Multiply(op, op.in(0), 1, op.out()); }

void NormedLinear(const Launch& op) {
  AddScaled(op, op.attributes.Float("branch_scale"));
  Normalise(op, op.out(0), op.in(2), op.out(1));
  Multiply(op, op.out(1), 3, op.out(2));
}

void RmsNorm(const Launch& op) { Normalise(op, op.in(0), op.in(1), op.out()); }

void SigmoidGate(const Launch& op) {
  const Matrix x(op.in(0)), gate(op.in(1));
  op.Generate(op.out(), [&](int64_t row, int64_t i) { return Sigmoid(gate[row]) * x(row, i); });
}

void Slice(const Launch& op) {
  const Matrix x(op.in(0));
  const int64_t begin = op.attributes.Int("begin");
  op.Generate(op.out(), [&](int64_t row, int64_t i) { return x(row, begin + i); });
}

void Swiglu(const Launch& op) {
  const Matrix x(op.in(0));
  const int64_t width = x.columns() / 2;
  const Glu glu = GluOf(op.attributes);
  op.Generate(op.out(),
              [&](int64_t row, int64_t i) { return Gated(glu, x(row, i), x(row, width + i)); });
}

void TakeRows(const Launch& op) {
  const Matrix x(op.in(0));
  const auto* indices = op.in(1).as<const int32_t>();
  op.Generate(op.out(), [&](int64_t row, int64_t i) { return x(indices[row], i); });
}

}  // namespace moe::cpu::reference
