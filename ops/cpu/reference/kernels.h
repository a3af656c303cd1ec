#pragma once

// The reference kernels. The file of each op in ops/defs/ says what it computes.

#include <algorithm>
#include <array>
#include <cmath>

#include "ops/cpu/reference/matrix.h"
#include "ops/cpu/thread_pool.h"
#include "ops/defs/glu.h"
#include "ops/defs/op_def.h"
#include "ops/defs/routing.h"
#include "ops/device/kernel.h"

namespace moe::cpu::reference {

struct Launch {
  const Call& call;
  const Attributes& attributes;
  ThreadPool& pool;

  const Tensor& in(int index) const { return call.inputs[index]; }
  const Tensor& out(int index = 0) const { return call.outputs[index]; }

  template <typename Body>
  void ParallelFor(int64_t count, Body body) const {
    pool.Run(count, [&](int64_t index, int /*lane*/) { body(index); });
  }

  // Sets each element of the live rows of `tensor` to value(row, column).
  template <typename Value>
  void Generate(const Tensor& tensor, Value value) const {
    const Matrix matrix(tensor);
    ParallelFor(tensor.rows().Live(), [&](int64_t row) {
      for (int64_t i = 0; i < matrix.columns(); ++i) matrix.Set(row, i, value(row, i));
    });
  }
};

// Sets each element of the rows in use to value(expert, row, column).
template <typename Value>
void GenerateGrouped(const Launch& op, const Tensor& handle, Value value) {
  const Matrix y(op.out());
  const auto* offsets = handle.as<const int32_t>();
  const int64_t experts = handle.dims[0] - 1;
  op.ParallelFor(offsets[experts] - offsets[0], [&](int64_t index) {
    const int64_t row = offsets[0] + index;
    const int64_t expert = std::upper_bound(offsets, offsets + experts, row) - offsets - 1;
    for (int64_t i = 0; i < y.columns(); ++i) y.Set(row, i, value(expert, row, i));
  });
}

inline double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
inline double Gated(double gate, double up) { return gate * Sigmoid(gate) * up; }
// A NaN fails both comparisons, and so stays.
inline double Clamped(double x, double limit) {
  return x > limit ? limit : x < -limit ? -limit : x;
}
inline double Gated(const Glu& glu, double gate, double up) {
  const double limit = glu.limit == 0 ? INFINITY : glu.limit;
  const double low = gate > limit ? limit : gate;
  return low * Sigmoid(glu.slope * low) * (Clamped(up, limit) + glu.shift);
}
// An element of an optional operand, such as a bias.
inline double OrZero(const Tensor& tensor, int64_t index) {
  return tensor.present() ? Matrix(tensor)[index] : 0;
}
// For ranking.
inline float NanAsLowest(float x) { return std::isnan(x) ? -INFINITY : x; }

// 1 / sqrt(mean(x^2) + epsilon) over `length` columns of a row.
double InverseRms(const Matrix& x, int64_t row, int64_t first, int64_t length, double epsilon);

// The softmax or the sigmoids of one token's logits.
using Scores = std::array<double, kMaxExperts>;
Scores ScoresOf(const float* logits, int experts, bool sigmoid);

// rows.cc
void Add(const Launch& op);
void AddRmsNorm(const Launch& op);
void Clamp(const Launch& op);
void Embedding(const Launch& op);
void Linear(const Launch& op);
void NormedLinear(const Launch& op);
void RmsNorm(const Launch& op);
void SigmoidGate(const Launch& op);
void Slice(const Launch& op);
void Swiglu(const Launch& op);
void TakeRows(const Launch& op);

// attention.cc
void Attention(const Launch& op);
void AttentionInputs(const Launch& op);
void CacheWrite(const Launch& op);
void KeepingAttention(const Launch& op);
void PagedAttention(const Launch& op);
void Rope(const Launch& op);

// experts.cc
void EpCombine(const Launch& op);
void EpDispatch(const Launch& op);
void EpPrepare(const Launch& op);
void GroupedGemm(const Launch& op);
void GroupedSwiglu(const Launch& op);
void KeepingSwiglu(const Launch& op);
void Route(const Launch& op);
void RoutedExperts(const Launch& op);
int64_t RoutedExpertsWorkspace(const Problem& problem);

// gradients.cc
void EpDispatchGrad(const Launch& op);
void GroupedBiasGrad(const Launch& op);
void GroupedInputGrad(const Launch& op);
void GroupedWeightGrad(const Launch& op);
void LinearInputGrad(const Launch& op);
void LinearWeightGrad(const Launch& op);
void RouteGrad(const Launch& op);
void GroupedSwigluGrad(const Launch& op);
void RoutedBiasGrad(const Launch& op);
void RoutedSwigluGrad(const Launch& op);
void SigmoidGateGrad(const Launch& op);
void SwigluGrad(const Launch& op);

// sample.cc
void ClipSequences(const Launch& op);
void SpreadOffsets(const Launch& op);
void CountLoad(const Launch& op);
void PickReplicas(const Launch& op);
void OwnExperts(const Launch& op);
void PickRanks(const Launch& op);
void ScatterRows(const Launch& op);
void SumBlocks(const Launch& op);
void SumRows(const Launch& op);

void Sample(const Launch& op);
int64_t SampleWorkspace(const Problem& problem);

}  // namespace moe::cpu::reference
