// The ops that take each row by itself: widened into scratch memory, worked on, and stored.

#include <cmath>
#include <cstring>

#include "ops/cpu/highway/glu.h"
#include "ops/cpu/highway/kernels.h"

namespace moe::cpu::highway {
namespace {

// out()[row] = in(0)[row], after change(op, row, x) has had it. x has room for two such rows.
template <typename Change>
Recipe RowRecipe(const Problem& problem, Change change) {
  const int64_t read = problem.inputs[0].columns();
  const int64_t written = problem.outputs[0].columns();
  return {2 * read, [=](const Launch& op) {
            op.ForRows(op.out().rows().Live(), read, [&](int64_t row, float* x) {
              op.Load(op.in(0), row * read, x, read);
              change(op, row, x);
              op.Store(x, op.out(), row * written, written);
            });
          }};
}

// out()[row] is a copy of the elements of in(0) from start(op, row) on.
template <typename Start>
Recipe CopyRecipe(Start start) {
  return {0, [=](const Launch& op) {
            const int64_t columns = op.out().dims[1];
            op.ForRows(op.out().rows().Live(), columns, [&](int64_t row, float* /*scratch*/) {
              std::memcpy(ElementAt(op.out(), row * columns), ElementAt(op.in(0), start(op, row)),
                          columns * SizeOf(op.out().dtype));
            });
          }};
}

void AddSecond(const Launch& op, int64_t row, float* x, float scale) {
  const int64_t columns = op.in(1).columns();
  op.Load(op.in(1), row * columns, x + columns, columns);
  op.simd.add_scaled(x, x + columns, scale, columns);
}

}  // namespace

Recipe Add(const Problem& problem) {
  const float scale = problem.attributes.Float("scale");
  return RowRecipe(problem,
                   [=](const Launch& op, int64_t row, float* x) { AddSecond(op, row, x, scale); });
}

Recipe AddRmsNorm(const Problem& problem) {
  const int64_t columns = problem.inputs[0].dims[1];
  const float scale = problem.attributes.Float("scale");
  const float epsilon = problem.attributes.Float("epsilon");
  return {2 * columns, [=](const Launch& op) {
            op.ForRows(op.out().rows().Live(), columns, [&](int64_t row, float* x) {
              op.Load(op.in(0), row * columns, x, columns);
              AddSecond(op, row, x, scale);
              op.Store(x, op.out(0), row * columns, columns);
              op.Load(op.out(0), row * columns, x, columns);  // The norm is of the rounded sum.
              op.simd.rms_norm(x, op.in(2).as<const float>(), epsilon, columns);
              op.Store(x, op.out(1), row * columns, columns);
            });
          }};
}

Recipe Clamp(const Problem& problem) {
  const float limit = problem.attributes.Float("limit");
  return RowRecipe(problem, [=](const Launch& op, int64_t /*row*/, float* x) {
    op.simd.clamp(x, limit, op.out().dims[1]);
  });
}

Recipe Embedding(const Problem& problem) {
  const int64_t columns = problem.outputs[0].dims[1];
  const float scale = problem.attributes.Float("scale");
  return {columns, [=](const Launch& op) {
            op.ForRows(op.out().rows().Live(), columns, [&](int64_t row, float* x) {
              const int32_t id = op.in(0).as<const int32_t>()[row];
              if (id >= 0 && id < op.in(1).dims[0]) {
                op.Load(op.in(1), id * columns, x, columns);
                op.simd.scale(x, scale, columns);
              } else {
                std::fill_n(x, columns, 0);
              }
              op.Store(x, op.out(), row * columns, columns);
            });
          }};
}

Recipe RmsNorm(const Problem& problem) {
  const float epsilon = problem.attributes.Float("epsilon");
  return RowRecipe(problem, [=](const Launch& op, int64_t /*row*/, float* x) {
    const int64_t length = op.in(1).dims[0];
    for (int64_t first = 0; first < op.out().dims[1]; first += length) {
      op.simd.rms_norm(x + first, op.in(1).as<const float>(), epsilon, length);
    }
  });
}

Recipe SigmoidGate(const Problem& problem) {
  return RowRecipe(problem, [](const Launch& op, int64_t row, float* x) {
    op.simd.scale(x, 1 / (1 + std::exp(-op.in(1).as<const float>()[row])), op.out().dims[1]);
  });
}

Recipe Slice(const Problem& problem) {
  const int64_t begin = problem.attributes.Int("begin");
  return CopyRecipe([=](const Launch& op, int64_t row) { return row * op.in(0).dims[1] + begin; });
}

Recipe Swiglu(const Problem& problem) {
  return RowRecipe(problem,
                   [glu = GluOf(problem.attributes)](const Launch& op, int64_t /*row*/, float* x) {
                     ApplyGlu(op.simd, glu, x, x + op.out().dims[1], op.out().dims[1]);
                   });
}

Recipe TakeRows(const Problem& /*problem*/) {
  return CopyRecipe([](const Launch& op, int64_t row) {
    return op.in(1).as<const int32_t>()[row] * op.in(0).dims[1];
  });
}

}  // namespace moe::cpu::highway
