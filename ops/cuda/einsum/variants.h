#pragma once

#include "ops/select/kernel_table.h"

namespace moe::cuda {

// Of permute and even_offsets.
void AddEinsumVariants(KernelTable& table);

}  // namespace moe::cuda
