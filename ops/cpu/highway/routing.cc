// The ops that move rows to and from the experts.

#include <cstring>
#include <numeric>

#include "ops/cpu/highway/kernels.h"

namespace moe::cpu::highway {
namespace {

// A counting sort. At a few nanoseconds a pair it needs no second thread.
void SortPairs(const Launch& op) {
  const auto* ids = op.in(0).as<const int32_t>();
  auto* offsets = op.out(0).as<int32_t>();
  auto* sources = op.out(1).as<int32_t>();
  auto* places = op.out(2).as<int32_t>();
  auto* next_row = static_cast<int32_t*>(op.shared());
  const int64_t experts = op.out(0).dims[0] - 1;
  const int64_t tokens = op.in(0).rows().Live();
  const int64_t top_k = op.in(0).dims[1];
  const auto routed = [&](int64_t pair) { return ids[pair] >= 0 && ids[pair] < experts; };

  std::fill_n(offsets, experts + 1, 0);
  for (int64_t pair = 0; pair < tokens * top_k; ++pair) {
    if (routed(pair)) ++offsets[ids[pair] + 1];
  }
  std::partial_sum(offsets, offsets + experts + 1, offsets);
  std::copy_n(offsets, experts, next_row);
  for (int64_t token = 0; token < tokens; ++token) {
    for (int64_t pair = token * top_k; pair < (token + 1) * top_k; ++pair) {
      places[pair] = routed(pair) ? next_row[ids[pair]]++ : -1;
      if (routed(pair)) sources[places[pair]] = token;
    }
  }
}

void GatherRows(const Launch& op) {
  const int64_t columns = op.out().dims[1];
  const int64_t rows_in_use = op.in(1).as<const int32_t>()[op.in(1).dims[0] - 1];
  const auto* sources = op.in(2).as<const int32_t>();
  op.ForRows(rows_in_use, columns, [&](int64_t row, float* /*scratch*/) {
    std::memcpy(ElementAt(op.out(), row * columns), ElementAt(op.in(0), sources[row] * columns),
                columns * SizeOf(op.out().dtype));
  });
}

// Without `weights` each is 1.
void SumRows(const Launch& op, const float* weights) {
  const int64_t columns = op.out().dims[1];
  const int64_t top_k = op.in(2).dims[1];
  const auto* places = op.in(2).as<const int32_t>();
  op.ForRows(op.out().rows().Live(), top_k * columns, [&](int64_t token, float* sum) {
    float* const row = sum + columns;
    std::fill_n(sum, columns, 0.F);
    for (int64_t pair = token * top_k; pair < (token + 1) * top_k; ++pair) {
      if (places[pair] < 0) continue;
      op.Load(op.in(0), places[pair] * columns, row, columns);
      op.simd.add_scaled(sum, row, weights == nullptr ? 1 : weights[pair], columns);
    }
    op.Store(sum, op.out(), token * columns, columns);
  });
}

void SumRowGradients(const Launch& op) {
  SumRows(op, nullptr);
  const auto* row_scalars = op.in(1).as<const float>();
  const auto* places = op.in(2).as<const int32_t>();
  std::transform(places, places + op.in(2).rows().Live() * op.in(2).dims[1], op.out(1).as<float>(),
                 [&](int32_t place) { return place < 0 ? 0 : row_scalars[place]; });
}

}  // namespace

Recipe EpPrepare(const Problem& problem) {
  return {.compute = SortPairs, .shared_bytes = problem.outputs[0].bytes()};
}

Recipe EpDispatch(const Problem& /*problem*/) { return {.compute = GatherRows}; }

Recipe EpCombine(const Problem& problem) {
  return {2 * problem.outputs[0].dims[1],
          [](const Launch& op) { SumRows(op, op.in(1).as<const float>()); }};
}

Recipe EpDispatchGrad(const Problem& problem) {
  return {2 * problem.outputs[0].dims[1], SumRowGradients};
}

}  // namespace moe::cpu::highway
