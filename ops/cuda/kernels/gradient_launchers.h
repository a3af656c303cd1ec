#pragma once

// The launchers of the ops that differentiation makes, on the terms of launchers.h.

#include "ops/cuda/kernels/launchers.h"

namespace moe::cuda {

// ---- gradients.cu ----
cudaError_t EpDispatchGrad(const Queue& queue, const Call& call);
cudaError_t RouteGrad(const Queue& queue, const Call& call, const RouteOptions& options);
cudaError_t RoutedSwigluGrad(const Queue& queue, const Call& call, const Glu& glu);
cudaError_t SigmoidGateGrad(const Queue& queue, const Call& call);
cudaError_t SwigluGrad(const Queue& queue, const Call& call, const Glu& glu);

// ---- expert_bias_grads.cu ----
cudaError_t GroupedBiasGrad(const Queue& queue, const Call& call);
cudaError_t RoutedBiasGrad(const Queue& queue, const Call& call);

// ---- portable_gemm.cu: any type and size ----
cudaError_t PortableLinearInputGrad(const Queue& queue, const Call& call, float scale);
cudaError_t PortableLinearWeightGrad(const Queue& queue, const Call& call, float scale);
cudaError_t PortableGroupedInputGrad(const Queue& queue, const Call& call);
cudaError_t PortableGroupedWeightGrad(const Queue& queue, const Call& call, bool gathers_dy);

}  // namespace moe::cuda
