#pragma once

// The counters and the rows that a RowsMethod keeps in a call's workspace.

#include "ops/cuda/kernels/hopper/launchers.h"
#include "ops/cuda/kernels/hopper/product.cuh"

namespace moe::cuda::hopper {

// Points `p` at them, and queues the clearing of the counters. For kStaged, `call` gathers by its
// fourth operand, and is changed to read the staged rows.
cudaError_t UseWorkspace(const Queue& queue, RowsMethod method, Call& call, Product& p);

}  // namespace moe::cuda::hopper
