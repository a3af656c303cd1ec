#pragma once

#include <cuda_runtime_api.h>

#include "ops/cuda/bench/trial.h"
#include "ops/cuda/tiles/context.h"

namespace moe::cuda {

// Loads the kernels onto the current GPU, and lets each block take `shared_bytes`.
cudaError_t LoadTrialKernels(int shared_bytes);

cudaError_t QueueTrial(cudaStream_t stream, const tiles::DeviceContext& context,
                       const CollectiveTrial& trial, int shared_bytes);

}  // namespace moe::cuda
