#pragma once

#include "ops/select/kernel_table.h"

namespace moe::cuda {

// The variants of the FP8 ops.
void AddFp8Variants(KernelTable& table);

}  // namespace moe::cuda
