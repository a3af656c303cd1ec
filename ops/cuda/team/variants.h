#pragma once

#include "ops/cuda/kernels/launchers.h"
#include "ops/select/kernel_table.h"

namespace moe::cuda {

// Of the ops in ops/defs/team/products.h. A probe runs the stored form, as a team of one.
void AddTeamProductVariants(KernelTable& table, const Chip& chip);

}  // namespace moe::cuda
