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
  DType activation;  // Some ops round to it without having an operand of it.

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

// Writes the results of route. `first` is the index of the operands (logits, bias, replay,
// non_finite).
void RouteTokens(const Launch& op, int first);

// Unit i of an expert's hidden layer, where product(expert, row, i) gives `width` gates and then as
// many ups.
template <typename Product>
double HiddenUnit(const Glu& glu, const Product& product, int64_t width, int64_t expert,
                  int64_t row, int64_t i) {
  return Gated(glu, product(expert, row, i), product(expert, row, width + i));
}

// routed_experts, for any form of weights. `first` multiplies the tokens. `second` multiplies
// `hidden`, which has a row for each of one token's experts.
template <typename Product>
void RunRoutedExperts(const Launch& op, const Product& first, const Matrix& hidden,
                      const Product& second) {
  RouteTokens(op, 3);
  const int64_t top_k = op.out(0).columns(), width = hidden.columns();
  const Matrix weights(op.out(1)), y(op.out(2));
  const Glu glu = GluOf(op.attributes);
  for (int64_t token = 0; token < op.out(2).rows().Live(); ++token) {
    const int32_t* ids = op.out(0).as<const int32_t>() + token * top_k;
    op.ParallelFor(width, [&](int64_t i) {
      for (int64_t k = 0; k < top_k; ++k) {
        hidden.Set(k, i, HiddenUnit(glu, first, width, ids[k], token, i));
      }
    });
    op.ParallelFor(y.columns(), [&](int64_t i) {
      double sum = 0;
      for (int64_t k = 0; k < top_k; ++k) sum += weights(token, k) * second(ids[k], k, i);
      y.Set(token, i, sum);
    });
  }
}

// attention.cc
void Attention(const Launch& op);
void AttentionInputs(const Launch& op);
void CacheWrite(const Launch& op);
void PagedAttention(const Launch& op);
void Rope(const Launch& op);
void RopeGrad(const Launch& op);

// attention_grad.cc
void AttentionGrad(const Launch& op);
int64_t AttentionGradWorkspace(const Problem& problem);

// cross_entropy.cc
void CrossEntropy(const Launch& op);
void CrossEntropyGrad(const Launch& op);
void HeadLoss(const Launch& op);
void HeadLossGrad(const Launch& op);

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
void GroupedSwigluGrad(const Launch& op);
void GroupedWeightGrad(const Launch& op);
void LinearInputGrad(const Launch& op);
void LinearWeightGrad(const Launch& op);
void RouteGrad(const Launch& op);
void RoutedBiasGrad(const Launch& op);
void RoutedSwigluGrad(const Launch& op);
void SigmoidGateGrad(const Launch& op);
void SwigluGrad(const Launch& op);

// kept_rows.cc
void KeepRows(const Launch& op);
void LaterOffsets(const Launch& op);
void RestoreRows(const Launch& op);

// live_counts.cc
void LiveCounts(const Launch& op);
void LocateRows(const Launch& op);

// ranks.cc
void ClipSequences(const Launch& op);
void CountLoad(const Launch& op);
void OwnExperts(const Launch& op);
void PickRanks(const Launch& op);
void PickReplicas(const Launch& op);
void ScatterRows(const Launch& op);
void SpreadOffsets(const Launch& op);
void SumBlocks(const Launch& op);
void SumRows(const Launch& op);

// router_losses.cc
void CountChoices(const Launch& op);
void RouterLosses(const Launch& op);
void RouterLossesGrad(const Launch& op);

// row_gradients.cc
void Accumulate(const Launch& op);
void ClampGrad(const Launch& op);
void EmbeddingGrad(const Launch& op);
void LinearBiasGrad(const Launch& op);
void RmsNormGrad(const Launch& op);
int64_t RmsNormGradWorkspace(const Problem& problem);
void RmsNormInputGrad(const Launch& op);
void RmsNormWeightGrad(const Launch& op);
int64_t RmsNormWeightGradWorkspace(const Problem& problem);
void SliceGrad(const Launch& op);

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

// sample.cc
void Sample(const Launch& op);
int64_t SampleWorkspace(const Problem& problem);

// split_heads.cc
void SplitHeads(const Launch& op);
void SplitHeadsGrad(const Launch& op);
int64_t SplitHeadsGradWorkspace(const Problem& problem);

// updates.cc
void Adamw(const Launch& op);
void AddInto(const Launch& op);
void Sgd(const Launch& op);
void SumSquares(const Launch& op);

}  // namespace moe::cpu::reference
