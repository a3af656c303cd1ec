#pragma once

#include "ops/cuda/kernels/launchers.h"

namespace moe::cuda {

cudaError_t LocateRows(const Queue& queue, const Call& call);
cudaError_t LiveCounts(const Queue& queue, const Call& call);

}  // namespace moe::cuda
