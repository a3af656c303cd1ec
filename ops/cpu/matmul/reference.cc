#include "ops/base/fp8.h"
#include "ops/cpu/matmul/kernels.h"
#include "ops/cpu/reference/matrix.h"

namespace moe::cpu {
namespace {

using reference::Matrix;

double FactorValue(const matmul::Factor& factor, int64_t line, int64_t depth) {
  const int64_t index = factor.Index(line, depth);
  if (!IsFp8(factor.dtype)) {
    return Matrix({const_cast<std::byte*>(factor.data), factor.dtype}, 1)[index];
  }
  const double code = Fp8ToFloat(static_cast<uint8_t>(factor.data[index]), factor.dtype);
  return code * factor.ScaleAt(line, depth);
}

}  // namespace

int64_t ReferenceMatmul(const matmul::Layout& layout, const Call& call, ThreadPool& pool) {
  const Matrix c(call.inputs[matmul::kC], 1), d(call.outputs[0], 1);
  return layout.ForEachGroup([&](int index, const matmul::Group& g) {
    if (g.n == 0) return;
    const matmul::Factor a = FactorOf(layout.form, call, matmul::kA).AsA(g);
    const matmul::Factor b = FactorOf(layout.form, call, matmul::kB).AsB(g);
    const Blend blend(call, index);
    pool.Run(g.m, [&](int64_t row, int /*lane*/) {
      for (int64_t column = 0; column < g.n; ++column) {
        double sum = 0;
        for (int64_t depth = 0; depth < g.k; ++depth) {
          sum += FactorValue(a, row, depth) * FactorValue(b, column, depth);
        }
        const int64_t at = g.start.d + row * g.n + column;
        d.Set(at, 0, blend.alpha * sum + (blend.beta == 0 ? 0 : blend.beta * c[at]));
      }
    });
  });
}

}  // namespace moe::cpu
