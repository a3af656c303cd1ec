#pragma once

// The products of block-scaled FP8 operands on sm_90. Each takes the operands of its op.

#include "ops/cuda/kernels/launchers.h"

namespace moe::cuda {

// K is a multiple of 16, and N of 8. The result is bf16.
cudaError_t HopperScaledGemm(const Queue& queue, const Call& call);
// K is a multiple of 16, and the width of 128.
cudaError_t HopperScaledSwiglu(const Queue& queue, const Call& call);
// K is a multiple of 4. The result is f32 or bf16.
cudaError_t HopperScaledWeightGrad(const Queue& queue, const Call& call);

}  // namespace moe::cuda
