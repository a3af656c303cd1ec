#pragma once

// The launchers of the loss, and of the gradients of what surrounds a decoder's experts, on the
// terms of launchers.h.

#include "ops/cuda/kernels/launchers.h"

namespace moe::cuda {

// ---- cross_entropy.cu ----
cudaError_t CrossEntropy(const Queue& queue, const Call& call);
cudaError_t CrossEntropyGrad(const Queue& queue, const Call& call);

// ---- embedding_grad.cu ----
cudaError_t EmbeddingGrad(const Queue& queue, const Call& call, float scale);
int64_t EmbeddingGradWorkspace(int64_t table_rows);

// ---- norm_grad.cu: rows a multiple of 8 long ----
inline constexpr int kMaxNormGradColumns = 8192;
cudaError_t RmsNormGrad(const Queue& queue, const Call& call, float epsilon, float branch_scale);
int64_t RmsNormGradWorkspace(const Chip& chip, const Dims& dy);

// ---- split_heads.cu: the sizes that attention_inputs.cu takes ----
cudaError_t SplitHeads(const Queue& queue, const Call& call, const AttentionInputOptions& options,
                       int head_size);
cudaError_t SplitHeadsGrad(const Queue& queue, const Call& call,
                           const AttentionInputOptions& options, int head_size);
// Only for norms.
int64_t SplitHeadsGradWorkspace(const Chip& chip, const Dims& dqkv);

// ---- row_gradients.cu ----
// The blocks of `threads` that share the rows of a sum: as many as the chip runs at once.
int64_t PartsOfRows(const Chip& chip, int64_t rows, int threads);
// Sets the f32 vector `sum` to that of `count` such vectors. Zeros after the last change no bit.
cudaError_t SumParts(const Queue& queue, const float* parts, int64_t count, const Tensor& sum);
cudaError_t ClampGrad(const Queue& queue, const Call& call, float limit);
cudaError_t LinearBiasGrad(const Queue& queue, const Call& call);
int64_t LinearBiasGradWorkspace(const Dims& dy);
cudaError_t RmsNormInputGrad(const Queue& queue, const Call& call, float epsilon);
cudaError_t RmsNormWeightGrad(const Queue& queue, const Call& call, float epsilon);
int64_t RmsNormWeightGradWorkspace(const Dims& dy, int64_t length);
cudaError_t SliceGrad(const Queue& queue, const Call& call, int64_t begin);

// ---- rowwise.cu ----
cudaError_t RopeGrad(const Queue& queue, const Call& call, const RopeShape& shape, float scale);

}  // namespace moe::cuda
