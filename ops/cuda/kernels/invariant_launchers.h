#pragma once

// Launchers of the kernels that exist to give a row the same bits in any batch.

#include "ops/cuda/kernels/attention/launchers.h"

namespace moe::cuda {

// ---- mma_linear.cu ----
// bf16, rows of weights a multiple of 8 long.
cudaError_t MmaLinear(const Queue& queue, const Call& call, float scale);
// Writes the two offsets of a grouped product whose only group is the live `rows`.
cudaError_t OffsetsOfOneGroup(const Queue& queue, Rows rows, int32_t* offsets);

// ---- attention/paged_flash.cu: what FlashAttention takes ----
cudaError_t UnsplitFlashAttention(const Queue& queue, const Call& call,
                                  const AttentionOptions& options);

}  // namespace moe::cuda
