#pragma once

// Launchers of the kernels that exist to give a row the same bits in any batch.

#include "ops/cuda/kernels/launchers.h"

namespace moe::cuda {

// ---- mma_gemm.cu ----
// bf16, rows of weights a multiple of 8 long.
cudaError_t MmaLinear(const Queue& queue, const Call& call, float scale);
// Writes the two offsets of a grouped product whose only group is the live `rows`.
cudaError_t OffsetsOfOneGroup(const Queue& queue, Rows rows, int32_t* offsets);

}  // namespace moe::cuda
