#pragma once

#include "ops/cuda/kernels/launchers.h"
#include "ops/select/kernel_table.h"

namespace moe::cuda {

// The variants that `chip` can run, with the problems that each takes.
KernelTable MakeKernelTable(const Chip& chip);

}  // namespace moe::cuda
