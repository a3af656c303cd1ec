// The gradients of the ops that take each row by itself.

#include "ops/cpu/reference/kernels.h"

namespace moe::cpu::reference {
namespace {

// These two take dy(run, i), over runs as long as the weight, and the op's second operand as x.
template <typename Gradient, typename Store>
void NormInputGradient(const Launch& op, Gradient dy, Store store) {
  const int64_t length = op.in(2).dims[0];
  const Matrix x(op.in(1), length), weight(op.in(2));
  const double epsilon = op.attributes.Float("epsilon");
  op.ParallelFor(op.in(1).rows().Live() * op.in(1).columns() / length, [&](int64_t run) {
    const double factor = InverseRms(x, run, 0, length, epsilon);
    double along = 0;
    for (int64_t i = 0; i < length; ++i) along += dy(run, i) * weight[i] * x(run, i);
    along *= factor * factor / length;
    for (int64_t i = 0; i < length; ++i) {
      store(run, i, factor * (dy(run, i) * weight[i] - x(run, i) * along));
    }
  });
}

template <typename Gradient>
void NormWeightGradient(const Launch& op, Gradient dy, const Tensor& dweight) {
  const int64_t length = dweight.dims[0];
  const Matrix x(op.in(1), length);
  const int64_t runs = op.in(1).rows().Live() * op.in(1).columns() / length;
  const double epsilon = op.attributes.Float("epsilon");
  auto* factors = static_cast<double*>(op.call.workspace);
  op.ParallelFor(runs, [&](int64_t run) { factors[run] = InverseRms(x, run, 0, length, epsilon); });
  op.Generate(dweight, [&](int64_t i, int64_t) {
    double sum = 0;
    for (int64_t run = 0; run < runs; ++run) sum += dy(run, i) * x(run, i) * factors[run];
    return sum;
  });
}

}  // namespace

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

void RmsNormGrad(const Launch& op) {
  const auto or_zero = [&](int operand, int64_t row, int64_t i) {
    return op.in(operand).present() ? Matrix(op.in(operand))(row, i) : 0;
  };
  const auto dy = [&](int64_t row, int64_t i) { return or_zero(0, row, i) + or_zero(4, row, i); };
  const Matrix dx(op.out(0));
  NormInputGradient(op, dy, [&](int64_t row, int64_t i, double value) {
    dx.Set(row, i, or_zero(3, row, i) + value);
  });
  NormWeightGradient(op, dy, op.out(1));
  if (!op.out(2).present()) return;
  const double scale = op.attributes.Float("branch_scale");
  op.Generate(op.out(2), [&](int64_t row, int64_t i) { return scale * dx(row, i); });
}

int64_t RmsNormGradWorkspace(const Problem& problem) {
  return problem.inputs[0].dims[0] * int64_t{sizeof(double)};
}

void RmsNormInputGrad(const Launch& op) {
  const int64_t length = op.in(2).dims[0];
  const Matrix dx(op.out(), length);
  NormInputGradient(op, Matrix(op.in(0), length),
                    [&](int64_t run, int64_t i, double value) { dx.Set(run, i, value); });
}

void RmsNormWeightGrad(const Launch& op) {
  NormWeightGradient(op, Matrix(op.in(0), op.out().dims[0]), op.out());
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
