#pragma once

// The launchers of optimisers, routers' losses and rows that are kept for backward, on the terms of
// launchers.h.

#include "ops/cuda/kernels/launchers.h"

namespace moe::cuda {

// ---- updates.cu ----
cudaError_t Adamw(const Queue& queue, const Call& call, bool decays);
cudaError_t AddInto(const Queue& queue, const Call& call);
cudaError_t Sgd(const Queue& queue, const Call& call, bool decays);
cudaError_t SumSquares(const Queue& queue, const Call& call);
int64_t SumSquaresWorkspace(const Dims& x);

// ---- router_losses.cu ----
struct RouterLossOptions {
  int top_k;
  bool sigmoid;  // Otherwise softmax.
  float weight;
};
cudaError_t CountChoices(const Queue& queue, const Call& call);
int64_t CountChoicesWorkspace(const Dims& ids, int64_t experts);
cudaError_t RouterLosses(const Queue& queue, const Call& call, const RouterLossOptions& options);
int64_t RouterLossesWorkspace(const Dims& logits);
cudaError_t RouterLossesGrad(const Queue& queue, const Call& call,
                             const RouterLossOptions& options);

// ---- kept_rows.cu ----
cudaError_t KeepRows(const Queue& queue, const Call& call);
cudaError_t LaterOffsets(const Queue& queue, const Call& call);
cudaError_t RestoreRows(const Queue& queue, const Call& call);

}  // namespace moe::cuda
