#pragma once

#include "ops/select/kernel_table.h"

namespace moe::cuda {

// Of the ops in ops/defs/tensor/.
void AddTensorVariants(KernelTable& table);

}  // namespace moe::cuda
