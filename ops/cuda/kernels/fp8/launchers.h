#pragma once

// The launchers of the FP8 ops that run on any GPU.

#include "ops/cuda/kernels/launchers.h"
#include "ops/defs/fp8/scaling.h"

namespace moe::cuda {

// ---- quantise_rows.cu ----
cudaError_t ExpertAmax(const Queue& queue, const Call& call, int equal_groups);
cudaError_t QuantiseRows(const Queue& queue, const Call& call);
cudaError_t RouteQuantise(const Queue& queue, const Call& call, const RouteOptions& options);
cudaError_t ScalesFromAmax(const Queue& queue, const Call& call, DType format);

// ---- quantise_squares.cu ----
cudaError_t QuantiseColumns(const Queue& queue, const Call& call, int equal_groups);
cudaError_t QuantiseWeights(const Queue& queue, const Call& call, bool transposed);

// ---- scaled_moves.cu ----
// `places` is the index of the operand that gives each token's rows.
cudaError_t SpreadScaledRows(const Queue& queue, const Call& call, int places);

// ---- portable_products.cu ----
cudaError_t PortableScaledGemm(const Queue& queue, const Call& call);
cudaError_t PortableScaledWeightGrad(const Queue& queue, const Call& call);

// ---- scaled_streaming.cu ----
// Blocks of 128 in a token, and in the hidden layers of all its experts. They are held in shared
// memory, of which every GPU has enough for these.
inline constexpr int kMaxStreamingBlocks = 320;
cudaError_t ScaledStreamingExperts(const Queue& queue, const Call& call,
                                   const RouteOptions& options);

}  // namespace moe::cuda
