#pragma once

// The kernels of the ops in ops/defs/tensor/, on the terms of ops/cuda/kernels/launchers.h.

#include "ops/cuda/kernels/launchers.h"

namespace moe::cuda {

cudaError_t JoinBlocks(const Queue& queue, const Call& call);
cudaError_t SplitBlocks(const Queue& queue, const Call& call);

cudaError_t JoinLosses(const Queue& queue, const Call& call, int width, int vocabulary);
cudaError_t OwnIds(const Queue& queue, const Call& call, int first, int count);

cudaError_t RowSquares(const Queue& queue, const Call& call);
cudaError_t RowSquaresGrad(const Queue& queue, const Call& call);
cudaError_t ShardNorm(const Queue& queue, const Call& call, float length, float epsilon);
cudaError_t ShardNormGrad(const Queue& queue, const Call& call, float length, float epsilon);

}  // namespace moe::cuda
