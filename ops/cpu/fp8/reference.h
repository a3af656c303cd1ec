#pragma once

// The references of the FP8 ops. The file of each op in ops/defs/fp8/ says what it computes.

#include "ops/cpu/reference/kernels.h"
#include "ops/defs/fp8/scaling.h"

namespace moe::cpu::reference {

// Writes the codes of `count` values, value(i), that share a scale, and gives that scale. It comes
// from their amax unless `given` is above 0.
template <typename Value>
float QuantiseBlock(int64_t count, Value value, float given, DType format, uint8_t* codes) {
  float amax = 0;
  for (int64_t i = 0; i < count; ++i) amax = RaiseAmax(amax, value(i));
  const float scale = given > 0 ? given : ScaleOf(amax, format);
  for (int64_t i = 0; i < count; ++i) codes[i] = CodeOf(value(i), ReciprocalOf(scale), format);
  return scale;
}

// Quantises row `source` of x into row `row` of the codes and the scales.
void QuantiseRow(const Tensor& x, int64_t source, const Tensor& codes, const Tensor& scales,
                 int64_t row, float given = 0);

// reference_quantisers.cc
void ExpertAmax(const Launch& op);
void QuantiseColumns(const Launch& op);
void QuantiseRows(const Launch& op);
void QuantiseWeights(const Launch& op);
void RouteQuantise(const Launch& op);
void ScaledDispatch(const Launch& op);
void ScaledScatterRows(const Launch& op);
void ScalesFromAmax(const Launch& op);

// reference_products.cc
void ScaledGemm(const Launch& op);
void ScaledRoutedExperts(const Launch& op);
int64_t ScaledRoutedExpertsWorkspace(const Problem& problem);
void ScaledSwiglu(const Launch& op);
void ScaledWeightGrad(const Launch& op);

}  // namespace moe::cpu::reference
