#pragma once

// The tuned kernels of the FP8 ops. The two forward products are in ops/cpu/highway/gemm.cc.

#include "ops/cpu/highway/kernels.h"

namespace moe::cpu::highway {

// Quantises `count` values that share a scale, and gives that scale. It comes from their amax
// unless `given` is above 0.
float QuantiseRun(const Simd& simd, const float* values, int64_t count, float given, DType format,
                  std::byte* codes);

// quantisers.cc
Recipe ExpertAmax(const Problem& problem);
Recipe QuantiseColumns(const Problem& problem);
Recipe QuantiseRows(const Problem& problem);
Recipe QuantiseWeights(const Problem& problem);

// weight_grad.cc
Recipe ScaledWeightGrad(const Problem& problem);

}  // namespace moe::cpu::highway
