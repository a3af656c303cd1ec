#pragma once

#include "ops/select/kernel_table.h"

namespace moe::cuda {

void AddPackedVariants(KernelTable& table);

}  // namespace moe::cuda
