// The gradients of the ops that take each row by itself.

#include "ops/cpu/reference/decoder_gradients.h"

namespace moe::cpu::reference {

void Accumulate(const Launch& op) {
  const Matrix a(op.in(0)), b(op.in(1));
  op.Generate(op.out(), [&](int64_t row, int64_t i) { return a(row, i) + b(row, i); });
}

void ClampGrad(const Launch& op) {
  const Matrix dy(op.in(0)), x(op.in(1));
  const auto limit = static_cast<float>(op.attributes.Float("limit"));
  op.Generate(op.out(), [&](int64_t row, int64_t i) {
    return std::abs(x(row, i)) <= limit ? dy(row, i) : 0;
  });
}

void EmbeddingGrad(const Launch& op) {
  const Matrix dy(op.in(0)), dtable(op.out());
  const auto* ids = op.in(1).as<const int32_t>();
  const int64_t rows = op.in(0).rows().Live();
  const double scale = op.attributes.Float("scale");
  op.ParallelFor(op.out().dims[0], [&](int64_t id) {
    for (int64_t i = 0; i < dy.columns(); ++i) dtable.Set(id, i, 0);
    for (int64_t row = 0; row < rows; ++row) {
      if (ids[row] != id) continue;
      for (int64_t i = 0; i < dy.columns(); ++i)
        dtable.Set(id, i, dtable(id, i) + scale * dy(row, i));
    }
  });
}

void LinearBiasGrad(const Launch& op) {
  const Matrix dy(op.in(0));
  const int64_t rows = op.in(0).rows().Live();
  op.Generate(op.out(), [&](int64_t i, int64_t) {
    double sum = 0;
    for (int64_t row = 0; row < rows; ++row) sum += dy(row, i);
    return sum;
  });
}

void RmsNormInputGrad(const Launch& op) {
  const int64_t length = op.in(2).dims[0];
  const Matrix dy(op.in(0), length), x(op.in(1), length), weight(op.in(2)), dx(op.out(), length);
  const double epsilon = op.attributes.Float("epsilon");
  op.ParallelFor(op.out().rows().Live() * op.out().columns() / length, [&](int64_t run) {
    const double factor = InverseRms(x, run, 0, length, epsilon);
    double along = 0;
    for (int64_t i = 0; i < length; ++i) along += dy(run, i) * weight[i] * x(run, i);
    along *= factor * factor / length;
    for (int64_t i = 0; i < length; ++i) {
      dx.Set(run, i, factor * (dy(run, i) * weight[i] - x(run, i) * along));
    }
  });
}

void RmsNormWeightGrad(const Launch& op) {
  const int64_t length = op.out().dims[0];
  const Matrix dy(op.in(0), length), x(op.in(1), length);
  const int64_t runs = op.in(0).rows().Live() * op.in(0).columns() / length;
  const double epsilon = op.attributes.Float("epsilon");
  auto* factors = static_cast<double*>(op.call.workspace);
  op.ParallelFor(runs, [&](int64_t run) { factors[run] = InverseRms(x, run, 0, length, epsilon); });
  op.Generate(op.out(), [&](int64_t i, int64_t) {
    double sum = 0;
    for (int64_t run = 0; run < runs; ++run) sum += dy(run, i) * x(run, i) * factors[run];
    return sum;
  });
}

int64_t RmsNormWeightGradWorkspace(const Problem& problem) {
  return problem.inputs[0].dims.Count() / problem.outputs[0].dims[0] * int64_t{sizeof(double)};
}

void SliceGrad(const Launch& op) {
  const Matrix dy(op.in(0));
  const int64_t begin = op.attributes.Int("begin");
  op.Generate(op.out(), [&](int64_t row, int64_t i) {
    return i >= begin && i < begin + dy.columns() ? dy(row, i - begin) : 0;
  });
}

}  // namespace moe::cpu::reference
