// The gradients of the ops that take each row by itself.

#include <cmath>
#include <cstring>

#include "ops/cpu/highway/glu.h"
#include "ops/cpu/highway/kernels.h"

namespace moe::cpu::highway {
namespace {

float InverseRmsOf(const Simd& simd, const float* x, int64_t length, float epsilon) {
  return 1 / std::sqrt(simd.dot(x, x, length) / length + epsilon);
}

// out() is the sum over the live rows of in(0) of what add_row(op, row, sums, scratch) adds, where
// `scratch` has room for two rows. Parts of a fixed size are summed first, and then in their order.
template <typename AddRow>
Recipe ColumnSumRecipe(const Problem& problem, AddRow add_row) {
  constexpr int64_t kPartRows = 64;
  const int64_t length = problem.outputs[0].dims[0], stride = RoundUp(length, kMaxLanes);
  const auto compute = [=](const Launch& op) {
    const int64_t rows = op.in(0).rows().Live(), count = CeilDiv(rows, kPartRows);
    auto* const parts = static_cast<float*>(op.shared());
    op.pool.Run(count, [&](int64_t part, int lane) {
      std::fill_n(parts + part * stride, length, 0);
      for (int64_t row = part * kPartRows; row < std::min(rows, (part + 1) * kPartRows); ++row) {
        add_row(op, row, parts + part * stride, op.scratch(lane));
      }
    });
    auto* const sums = op.out().as<float>();
    std::fill_n(sums, length, 0);
    for (int64_t part = 0; part < count; ++part) {
      op.simd.add_scaled(sums, parts + part * stride, 1, length);
    }
  };
  const Dims& dy = problem.inputs[0].dims;
  return {2 * dy[1], compute, CeilDiv(dy[0], kPartRows) * stride * int64_t{sizeof(float)}};
}

}  // namespace

Recipe EmbeddingGrad(const Problem& problem) {
  const int64_t ids = problem.outputs[0].dims[0], columns = problem.outputs[0].dims[1];
  const float scale = problem.attributes.Float("scale");
  return {columns, [=](const Launch& op) {
            // Each task owns a range of ids, and looks for them in all rows.
            const int64_t range = CeilDiv(ids, 4 * op.pool.threads());
            const int64_t rows = op.in(0).rows().Live();
            auto* const dtable = op.out().as<float>();
            op.pool.Run(CeilDiv(ids, range), [&](int64_t task, int lane) {
              const int64_t begin = task * range, end = std::min(ids, begin + range);
              std::fill(dtable + begin * columns, dtable + end * columns, 0.F);
              for (int64_t row = 0; row < rows; ++row) {
                const int32_t id = op.in(1).as<const int32_t>()[row];
                if (id < begin || id >= end) continue;
                op.Load(op.in(0), row * columns, op.scratch(lane), columns);
                op.simd.add_scaled(dtable + id * columns, op.scratch(lane), scale, columns);
              }
            });
          }};
}

Recipe GroupedBiasGrad(const Problem& problem) {
  constexpr int64_t kTaskColumns = 512;
  const int64_t columns = problem.inputs[0].dims[1], across = CeilDiv(columns, kTaskColumns);
  return {2 * kTaskColumns, [=](const Launch& op) {
            const auto* offsets = op.in(1).as<const int32_t>();
            op.pool.Run(op.out().dims[0] * across, [&](int64_t task, int lane) {
              const int64_t expert = task / across, first = task % across * kTaskColumns;
              const int64_t count = std::min(int64_t{kTaskColumns}, columns - first);
              float* const sums = op.scratch(lane);
              float* const dy = sums + kTaskColumns;
              std::fill_n(sums, count, 0.F);
              for (int64_t row = offsets[expert]; row < offsets[expert + 1]; ++row) {
                op.Load(op.in(0), row * columns + first, dy, count);
                op.simd.add_scaled(sums, dy, op.in(2).present() ? FloatAt(op.in(2), row) : 1,
                                   count);
              }
              op.Store(sums, op.out(), expert * columns + first, count);
            });
          }};
}

Recipe LinearBiasGrad(const Problem& problem) {
  const int64_t columns = problem.inputs[0].dims[1];
  return ColumnSumRecipe(problem, [=](const Launch& op, int64_t row, float* sums, float* dy) {
    op.Load(op.in(0), row * columns, dy, columns);
    op.simd.add_scaled(sums, dy, 1, columns);
  });
}

Recipe RmsNormInputGrad(const Problem& problem) {
  const int64_t length = problem.inputs[2].dims[0], runs = problem.inputs[0].dims[1] / length;
  const float epsilon = problem.attributes.Float("epsilon");
  return {3 * length, [=](const Launch& op) {
            op.ForRows(op.out().rows().Live() * runs, length, [&](int64_t run, float* dx) {
              float* const dy = dx + length;
              float* const x = dy + length;
              op.Load(op.in(0), run * length, dy, length);
              op.Load(op.in(1), run * length, x, length);
              const float factor = InverseRmsOf(op.simd, x, length, epsilon);
              std::fill_n(dx, length, 0.F);
              op.simd.add_product(dx, dy, op.in(2).as<const float>(), factor, length);
              const float along = op.simd.dot(dx, x, length) * factor * factor / length;
              op.simd.add_scaled(dx, x, -along, length);
              op.Store(dx, op.out(), run * length, length);
            });
          }};
}

Recipe RmsNormWeightGrad(const Problem& problem) {
  const int64_t length = problem.outputs[0].dims[0], columns = problem.inputs[0].dims[1];
  const float epsilon = problem.attributes.Float("epsilon");
  return ColumnSumRecipe(problem, [=](const Launch& op, int64_t row, float* sums, float* dy) {
    float* const x = dy + columns;
    op.Load(op.in(0), row * columns, dy, columns);
    op.Load(op.in(1), row * columns, x, columns);
    for (int64_t first = 0; first < columns; first += length) {
      const float factor = InverseRmsOf(op.simd, x + first, length, epsilon);
      op.simd.add_product(sums, dy + first, x + first, factor, length);
    }
  });
}

Recipe RoutedBiasGrad(const Problem& problem) {
  const int64_t columns = problem.inputs[0].dims[1];
  return {columns, [=](const Launch& op) {
            const int64_t slots = op.in(4).rows().Live() * op.in(4).dims[1];
            op.ForRows(slots, columns, [&](int64_t slot, float* dy) {
              const int64_t row = op.in(4).as<const int32_t>()[slot];
              if (row < 0) return;
              const float* bias = op.in(1).as<const float>() + ExpertOf(op.in(3), row) * columns;
              op.Load(op.in(0), row * columns, dy, columns);
              op.out(0).as<float>()[row] = FloatAt(op.in(5), row) + op.simd.dot(dy, bias, columns);
              op.out(1).as<float>()[row] = FloatAt(op.in(2), slot);
            });
          }};
}

Recipe RoutedSwigluGrad(const Problem& problem) {
  const int64_t width = problem.inputs[0].dims[1];
  const Glu glu = GluOf(problem.attributes);
  return {5 * width, [=](const Launch& op) {
            const int64_t slots = op.in(5).rows().Live() * op.in(5).dims[1];
            op.ForRows(slots, 2 * width, [&](int64_t slot, float* x) {
              const int64_t row = op.in(5).as<const int32_t>()[slot];
              if (row < 0) return;
              float* const g = x + 2 * width;
              op.Load(op.in(0), row * width, g, width);
              op.Load(op.in(1), row * 2 * width, x, 2 * width);
              op.out(2).as<float>()[row] = GluGradient(
                  op.simd, glu, x, g, op.in(2).as<const float>()[slot], width, g + width);
              op.Store(x, op.out(0), row * 2 * width, 2 * width);
              op.Store(g, op.out(1), row * width, width);
            });
          }};
}

Recipe SigmoidGateGrad(const Problem& problem) {
  const int64_t columns = problem.inputs[0].dims[1];
  return {2 * columns, [=](const Launch& op) {
            op.ForRows(op.out().rows().Live(), columns, [&](int64_t row, float* dy) {
              const float gate = op.in(2).as<const float>()[row];
              const float open = 1 / (1 + std::exp(-gate)), shut = 1 / (1 + std::exp(gate));
              op.Load(op.in(0), row * columns, dy, columns);
              op.Load(op.in(1), row * columns, dy + columns, columns);
              op.out(1).as<float>()[row] = open * shut * op.simd.dot(dy, dy + columns, columns);
              op.simd.scale(dy, open, columns);
              op.Store(dy, op.out(0), row * columns, columns);
            });
          }};
}

Recipe SliceGrad(const Problem& problem) {
  const int64_t begin = problem.attributes.Int("begin");
  const int64_t read = problem.inputs[0].dims[1], written = problem.outputs[0].dims[1];
  return {0, [=](const Launch& op) {
            const int64_t size = SizeOf(op.out().dtype);
            op.ForRows(op.out().rows().Live(), written, [&](int64_t row, float* /*scratch*/) {
              std::byte* const dx = ElementAt(op.out(), row * written);
              std::memset(dx, 0, written * size);
              std::memcpy(dx + begin * size, ElementAt(op.in(0), row * read), read * size);
            });
          }};
}

Recipe SwigluGrad(const Problem& problem) {
  const int64_t width = problem.inputs[0].dims[1];
  const Glu glu = GluOf(problem.attributes);
  return {5 * width, [=](const Launch& op) {
            op.ForRows(op.out().rows().Live(), 2 * width, [&](int64_t row, float* x) {
              op.Load(op.in(0), row * width, x + 2 * width, width);
              op.Load(op.in(1), row * 2 * width, x, 2 * width);
              GluGradient(op.simd, glu, x, x + 2 * width, 1, width, x + 3 * width);
              op.Store(x, op.out(), row * 2 * width, 2 * width);
            });
          }};
}

}  // namespace moe::cpu::highway
