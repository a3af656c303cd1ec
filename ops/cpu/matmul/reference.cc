#include <cstring>

#include "ops/base/fp8.h"
#include "ops/cpu/matmul/variants.h"
#include "ops/cpu/reference/matrix.h"
#include "ops/defs/matmul/grouped_matmul.h"

namespace moe::cpu {
namespace {

using reference::Matrix;

// A group's op(A), or the transpose of its op(B): lines that run along the sum.
struct Lines {
  const Tensor& data;
  const Tensor& scales;
  matmul::Scaling scaling;
  int64_t start;
  int64_t scales_start;
  bool stored_so;
  int64_t columns;  // As it is stored.

  double operator()(int64_t line, int64_t depth) const {
    const int64_t row = stored_so ? line : depth, column = stored_so ? depth : line;
    const int64_t index = start + row * columns + column;
    if (!IsFp8(data.dtype)) return Matrix(data, 1)[index];
    const double code = Fp8ToFloat(data.as<uint8_t>()[index], data.dtype);
    if (!scales.present()) return code;
    return code * Matrix(scales, 1)[scales_start + scaling.Index(row, column, columns)];
  }
};

void MultiplyInDouble(const matmul::Form& form, const Call& call, ThreadPool& pool) {
  using enum matmul::Operands;
  const auto& in = call.inputs;
  const Tensor& d = call.outputs[0];
  const matmul::Layout layout = matmul::LayoutOf(form, call);
  const int64_t end = layout.ForEachGroup([&](int index, const matmul::Group& g) {
    if (g.n == 0) return;
    const Lines a{in[kA],
                  in[kAScales],
                  form.a_scaling,
                  g.start.a,
                  g.start.a_scales,
                  !form.transpose_a,
                  form.transpose_a ? g.m : g.k};
    const Lines b{in[kB],
                  in[kBScales],
                  form.b_scaling,
                  g.start.b,
                  g.start.b_scales,
                  form.transpose_b,
                  form.transpose_b ? g.k : g.n};
    const auto factor = [&](const Tensor& all) {
      return all.present() ? Matrix(all, 1)[index] : 1;
    };
    const double alpha = factor(in[kAlpha]);
    const double beta = in[kC].present() ? factor(in[kBeta]) : 0;
    pool.Run(g.m, [&](int64_t row, int /*lane*/) {
      for (int64_t column = 0; column < g.n; ++column) {
        const int64_t at = g.start.d + row * g.n + column;
        double sum = 0;
        for (int64_t depth = 0; depth < g.k; ++depth) sum += a(row, depth) * b(column, depth);
        Matrix(d, 1).Set(at, 0, alpha * sum + (beta == 0 ? 0 : beta * Matrix(in[kC], 1)[at]));
      }
    });
  });
  ZeroMatmulRest(layout, d, end);
}

}  // namespace

void ZeroMatmulRest(const matmul::Layout& layout, const Tensor& d, int64_t end) {
  const int64_t rest = layout.d.Count() - end;
  if (!layout.form.zero_rest || rest == 0) return;
  std::memset(d.as<std::byte>() + end * SizeOf(d.dtype), 0, rest * SizeOf(d.dtype));
}

void AddMatmulVariants(KernelTable& table, ThreadPool& pool) {
  const auto prepare = [&pool](const Problem& problem) {
    return Kernel{[&pool, form = matmul::FormOf(problem.attributes)](Stream&, const Call& call) {
      MultiplyInDouble(form, call, pool);
      return OkStatus();
    }};
  };
  table.Add({.op = matmul::kOp, .name = "reference", .portable = true, .prepare = prepare});
}

}  // namespace moe::cpu
