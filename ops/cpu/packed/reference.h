#pragma once

#include "ops/cpu/thread_pool.h"
#include "ops/select/kernel_table.h"

namespace moe::cpu {

// As AddReferenceVariants, for the ops of ops/defs/packed/.
void AddPackedReferences(KernelTable& table, ThreadPool& pool);

}  // namespace moe::cpu
