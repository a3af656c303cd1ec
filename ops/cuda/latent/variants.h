#pragma once

#include "ops/cuda/kernels/launchers.h"
#include "ops/select/kernel_table.h"

namespace moe::cuda {

void AddLatentVariants(KernelTable& table, const Chip& chip);

}  // namespace moe::cuda
