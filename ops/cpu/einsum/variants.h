#pragma once

#include "ops/cpu/thread_pool.h"
#include "ops/select/kernel_table.h"

namespace moe::cpu {

// Of permute and even_offsets. `pool` must outlive the table.
void AddEinsumVariants(KernelTable& table, ThreadPool& pool);

}  // namespace moe::cpu
