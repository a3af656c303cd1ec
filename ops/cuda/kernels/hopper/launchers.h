#pragma once

// The experts' products and their gradients: sm_90, bf16, both sizes of the weights and the
// results' width multiples of 8.

#include "ops/cuda/kernels/launchers.h"

namespace moe::cuda {

// Each includes those before it. None changes a bit of the results.
enum class RowsMethod {
  kSingle,
  // Two blocks share each tile's tokens, which cuts the traffic from L2 by a third.
  kPaired,
  // The pairs draw their tiles from a counter, as they become free.
  kDealt,
  // Rows are gathered once, into the workspace and just ahead of the product, and not for each
  // tile.
  kStaged,
};

// For a call of so many rows and that depth.
int64_t HopperRowsWorkspace(RowsMethod method, int64_t rows, int64_t depth);

cudaError_t HopperGroupedGemm(const Queue& queue, const Call& call, RowsMethod method);
cudaError_t HopperGroupedSwiglu(const Queue& queue, const Call& call, RowsMethod method,
                                const Glu& glu);

// These have the plain GLU and no bias.
cudaError_t HopperKeepingSwiglu(const Queue& queue, const Call& call, RowsMethod method);
cudaError_t HopperGroupedInputGrad(const Queue& queue, const Call& call, RowsMethod method);
// Its workspace is the rows', and then its own.
int64_t HopperGroupedSwigluGradWorkspace(int64_t rows, int64_t width);
cudaError_t HopperGroupedSwigluGrad(const Queue& queue, const Call& call, RowsMethod method);

cudaError_t HopperGroupedWeightGrad(const Queue& queue, const Call& call);
// For a grouped_weight_grad with sources.
cudaError_t HopperGatheringWeightGrad(const Queue& queue, const Call& call, bool gathers_dy);

}  // namespace moe::cuda
