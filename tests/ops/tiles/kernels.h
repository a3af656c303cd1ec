#pragma once

#include <cuda_runtime_api.h>

#include "tests/ops/tiles/cases.h"

namespace moe::test {

// Loads the kernels onto the current GPU, as a first launch would do behind a waiting peer. It also
// runs one, which gives `stream` a hardware queue.
cudaError_t WarmUp(cudaStream_t stream);

cudaError_t QueueJob(const tiles::DeviceContext& context, const Job& job, int threads,
                     cudaStream_t stream);

// A copy engine would queue one rank's copy behind another's, which waits for its kernel.
cudaError_t QueueCopy(void* target, const void* source, int64_t bytes, cudaStream_t stream);

}  // namespace moe::test
