#pragma once

#include "ops/select/kernel_table.h"

namespace moe::cuda {

// The variants of the FP8 ops that run on any GPU.
void AddFp8Variants(KernelTable& table);

}  // namespace moe::cuda
