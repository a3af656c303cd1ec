#pragma once

#include "ops/select/kernel_table.h"

namespace moe::cuda {

// The FP8 products on the tensor cores of sm_90.
void AddHopperFp8Variants(KernelTable& table);

}  // namespace moe::cuda
