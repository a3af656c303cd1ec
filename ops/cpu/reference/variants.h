#pragma once

#include "ops/cpu/thread_pool.h"
#include "ops/select/kernel_table.h"

namespace moe::cpu {

// Adds the portable variant "reference" of all ops but those of einsum/ and matmul/: the plainest
// reading of its definition, in double, against which all other kernels are judged. `pool` must
// outlive the kernels.
void AddReferenceVariants(KernelTable& table, ThreadPool& pool);

}  // namespace moe::cpu
