#pragma once

// The launchers of the loss, and of the gradients of what surrounds a decoder's experts, on the
// terms of launchers.h.

#include "ops/cuda/kernels/launchers.h"

namespace moe::cuda {

// ---- cross_entropy.cu ----
cudaError_t CrossEntropy(const Queue& queue, const Call& call);
cudaError_t CrossEntropyGrad(const Queue& queue, const Call& call);

// ---- row_gradients.cu ----
cudaError_t ClampGrad(const Queue& queue, const Call& call, float limit);
cudaError_t EmbeddingGrad(const Queue& queue, const Call& call, float scale);
cudaError_t LinearBiasGrad(const Queue& queue, const Call& call);
int64_t LinearBiasGradWorkspace(const Dims& dy);
cudaError_t RmsNormInputGrad(const Queue& queue, const Call& call, float epsilon);
cudaError_t RmsNormWeightGrad(const Queue& queue, const Call& call, float epsilon);
int64_t RmsNormWeightGradWorkspace(const Dims& dy, int64_t length);
cudaError_t SliceGrad(const Queue& queue, const Call& call, int64_t begin);

// ---- rowwise.cu ----
cudaError_t RopeGrad(const Queue& queue, const Call& call, float scale);

}  // namespace moe::cuda
