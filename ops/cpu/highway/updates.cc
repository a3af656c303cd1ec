// The optimisers, and what gathers the gradients for them. Each takes its operands as flat arrays.

#include <cmath>
#include <cstring>
#include <numeric>

#include "ops/cpu/highway/kernels.h"

namespace moe::cpu::highway {
namespace {

// Small enough that a second pass finds a chunk in the first cache.
constexpr int64_t kChunkFloats = 2048;

// Calls body(first, count, scratch) for each chunk of the live elements.
template <typename Body>
void ForChunks(const Launch& op, const Tensor& over, Body body) {
  const int64_t count = over.rows().Live() * over.columns();
  op.ForRows(CeilDiv(count, kChunkFloats), kChunkFloats, [&](int64_t chunk, float* scratch) {
    body(chunk * kChunkFloats, std::min(kChunkFloats, count - chunk * kChunkFloats), scratch);
  });
}

float ScalarOf(const Launch& op, const Tensor& tensor) {
  float value = 0;
  if (tensor.present()) op.Load(tensor, 0, &value, 1);
  return value;
}

// rule(op, settings, clip, first, count, scratch) updates a chunk of the state.
template <typename Rule>
Recipe OptimiserRecipe(const Problem& problem, Rule rule) {
  const bool decays = problem.attributes.Bool("decays");
  return {kChunkFloats, [=](const Launch& op) {
            UpdateSettings settings{};
            std::memcpy(&settings, op.in(2).data, sizeof(settings));
            if (!decays) settings.weight_decay = 0;
            const float norm = std::sqrt(ScalarOf(op, op.in(1)));
            const float clip =
                settings.max_norm == 0 ? 1 : std::min(1.F, settings.max_norm / (norm + 1e-6F));
            ForChunks(op, op.out(), [&](int64_t first, int64_t count, float* scratch) {
              if (std::isfinite(norm)) rule(op, settings, clip, first, count, scratch);
              op.Store(op.in(3).as<const float>() + first, op.out(), first, count);
            });
          }};
}

}  // namespace

Recipe Accumulate(const Problem& /*problem*/) {
  return {0, [](const Launch& op) {
            ForChunks(op, op.out(), [&](int64_t first, int64_t count, float* /*scratch*/) {
              float* const sum = op.out().as<float>() + first;
              op.Load(op.in(0), first, sum, count);
              op.simd.add_scaled(sum, op.in(1).as<const float>() + first, 1, count);
            });
          }};
}

Recipe Adamw(const Problem& problem) {
  return OptimiserRecipe(problem, [](const Launch& op, const UpdateSettings& settings, float clip,
                                     int64_t first, int64_t count, float* /*scratch*/) {
    const auto at = [&](int operand) { return op.in(operand).as<float>() + first; };
    op.simd.adamw({settings, clip, at(0), at(3), at(4), at(5)}, count);
  });
}

Recipe AddInto(const Problem& /*problem*/) {
  return {0, [](const Launch& op) {
            ForChunks(op, op.in(0), [&](int64_t first, int64_t count, float* /*scratch*/) {
              op.simd.add_scaled(op.in(0).as<float>() + first, op.in(1).as<const float>() + first,
                                 1, count);
            });
          }};
}

Recipe Sgd(const Problem& problem) {
  return OptimiserRecipe(problem, [](const Launch& op, const UpdateSettings& settings, float clip,
                                     int64_t first, int64_t count, float* direction) {
    const auto at = [&](int operand) { return op.in(operand).as<float>() + first; };
    op.Load(op.in(0), first, direction, count);
    op.simd.scale(direction, clip, count);
    op.simd.add_scaled(direction, at(3), settings.weight_decay, count);
    if (op.in(4).present()) {
      op.simd.add_scaled(direction, at(4), settings.momentum, count);
      op.Store(direction, op.in(4), first, count);
    }
    op.simd.add_scaled(at(3), direction, -settings.rate, count);
  });
}

Recipe SumSquares(const Problem& problem) {
  const int64_t chunks = CeilDiv(problem.inputs[0].dims.Count(), kChunkFloats);
  const auto compute = [chunks](const Launch& op) {
    auto* const parts = static_cast<float*>(op.shared());
    ForChunks(op, op.in(0), [&](int64_t first, int64_t count, float* /*scratch*/) {
      const float* x = op.in(0).as<const float>() + first;
      parts[first / kChunkFloats] = op.simd.dot(x, x, count);
    });
    const double carry = ScalarOf(op, op.in(1));
    *op.out().as<float>() = static_cast<float>(std::accumulate(parts, parts + chunks, carry));
  };
  return {0, compute, chunks * int64_t{sizeof(float)}};
}

}  // namespace moe::cpu::highway
