#pragma once

#include <vector>

#include "ops/cuda/kernels/launchers.h"
#include "ops/select/kernel_table.h"

namespace moe::cuda {

// The linear op and its gradients through cuBLASLt, or nothing when that library cannot be opened.
// It cannot follow a count on the device, so it computes every row up to the bound.
std::vector<Variant> CublasLtVariants(const Chip& chip);

}  // namespace moe::cuda
