#pragma once

#include "ops/cuda/kernels/launchers.h"

namespace moe::cuda {

// What a kernel of attention_grad has left in its workspace for each query.
struct QuerySums {
  const float* log_sums;
  const float* dy_dot_out;
  int64_t row_stride;
  int64_t head_stride;
  float to_natural = 1;  // Of the logarithms.
};

// Writes the fourth result of an attention_grad that has sinks, and else does nothing.
cudaError_t SinksGrad(const Queue& queue, const Call& call, const QuerySums& sums);

}  // namespace moe::cuda
