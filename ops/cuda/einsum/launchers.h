#pragma once

#include "ops/cuda/kernels/launchers.h"
#include "ops/defs/einsum/permutation.h"

namespace moe::cuda {

// ---- permute.cu ----
cudaError_t Permute(const Queue& queue, const Call& call, const einsum::Permutation& permutation);
// `divisor` is einsum::OffsetsDivisor.
cudaError_t EvenOffsets(const Queue& queue, const Call& call, int64_t divisor);

}  // namespace moe::cuda
