// What lies between the projections and attention: rotary embedding and the cache.

#include <cmath>

#include "ops/cpu/highway/kernels.h"
#include "ops/cpu/paged_cache.h"
#include "ops/defs/rotation.h"

namespace moe::cpu::highway {
namespace {

void RotateNeighbours(float* x, const float* cosines, const float* sines, int64_t pairs) {
  for (int64_t i = 0; i < pairs; ++i, x += 2) {
    const float first = x[0];
    x[0] = first * cosines[i] - x[1] * sines[i];
    x[1] = x[1] * cosines[i] + first * sines[i];
  }
}

// Turns the heads in `columns` of x. `angles` has room for one head.
void RotateHeads(const Launch& op, float* x, int64_t columns, const RopeShape& shape, int position,
                 const Tensor& frequencies, float scale, float* angles) {
  const int64_t half = shape.pairs;
  float* const cosines = angles;
  float* const sines = angles + half;
  op.Load(frequencies, 0, angles, half);
  for (int64_t i = 0; i < half; ++i) {
    const float angle = static_cast<float>(position) * angles[i];
    cosines[i] = scale * std::cos(angle);
    sines[i] = scale * std::sin(angle);
  }
  const auto rotate = shape.interleaved ? RotateNeighbours : op.simd.rotate;
  for (int64_t first = shape.begin; first < columns; first += shape.head_size) {
    rotate(x + first, cosines, sines, half);
  }
}

void Normalise(const Launch& op, float* x, int64_t columns, const Tensor& weight, float epsilon) {
  if (!weight.present()) return;
  for (int64_t first = 0; first < columns; first += weight.dims[0]) {
    op.simd.rms_norm(x + first, weight.as<const float>(), epsilon, weight.dims[0]);
  }
}

// `kv` holds the row's key heads, and then its value heads.
void StoreInCache(const Launch& op, const float* kv, const PagedLayout& layout, int64_t row,
                  const Tensor& cache) {
  const int64_t size = layout.head_size;
  for (int head = 0; head < layout.heads; ++head) {
    const int64_t key = layout.KeyAt(layout.table_starts[row], layout.positions[row], head);
    op.Store(kv + head * size, cache, key, size);
    op.Store(kv + (layout.heads + head) * size, cache, key + layout.ValueStride(), size);
  }
}

// `direction` is 1, or -1 for the opposite angles.
Recipe RotationRecipe(const Problem& problem, int direction) {
  const int64_t columns = problem.inputs[0].dims[1];
  const float scale = problem.attributes.Float("scale");
  const RopeShape shape = RopeShapeOf(problem.attributes, problem.inputs[2].dims[0]);
  return {2 * columns, [=](const Launch& op) {
            op.ForRows(op.out().rows().Live(), columns, [&](int64_t row, float* x) {
              op.Load(op.in(0), row * columns, x, columns);
              RotateHeads(op, x, columns, shape, direction * op.in(1).as<const int32_t>()[row],
                          op.in(2), scale, x + columns);
              op.Store(x, op.out(), row * columns, columns);
            });
          }};
}

}  // namespace

Recipe Rope(const Problem& problem) { return RotationRecipe(problem, 1); }

Recipe RopeGrad(const Problem& problem) { return RotationRecipe(problem, -1); }

Recipe CacheWrite(const Problem& problem) {
  const int64_t columns = problem.inputs[0].dims[1];
  return {2 * columns, [=](const Launch& op) {
            const PagedLayout layout = PagedLayoutOf(op.call, 2);
            op.ForRows(op.in(0).rows().Live(), 2 * columns, [&](int64_t row, float* kv) {
              op.Load(op.in(0), row * columns, kv, columns);
              op.Load(op.in(1), row * columns, kv + columns, columns);
              StoreInCache(op, kv, layout, row, op.in(5));
            });
          }};
}

Recipe AttentionInputs(const Problem& problem) {
  const int64_t columns = problem.inputs[0].dims[1];
  const int64_t q_columns = problem.outputs[0].dims[1];
  const int64_t k_columns = (columns - q_columns) / 2;
  const float epsilon = problem.attributes.Float("epsilon");
  const float limit = problem.attributes.Float("limit");
  const float scale = problem.attributes.Float("rope_scale");
  const RopeShape shape{problem.inputs[4].dims[4], 0, problem.inputs[5].dims[0], false};
  return {columns + k_columns, [=](const Launch& op) {
            const PagedLayout layout = PagedLayoutOf(op.call, 1);
            op.ForRows(op.out().rows().Live(), columns, [&](int64_t row, float* x) {
              op.Load(op.in(0), row * columns, x, columns);
              Normalise(op, x, q_columns, op.in(6), epsilon);
              Normalise(op, x + q_columns, k_columns, op.in(7), epsilon);
              if (limit != 0) op.simd.clamp(x, limit, columns);
              RotateHeads(op, x, q_columns + k_columns, shape, layout.positions[row], op.in(5),
                          scale, x + columns);
              op.Store(x, op.out(), row * q_columns, q_columns);
              StoreInCache(op, x + q_columns, layout, row, op.in(4));
            });
          }};
}

}  // namespace moe::cpu::highway
