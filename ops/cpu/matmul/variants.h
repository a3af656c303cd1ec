#pragma once

#include "ops/cpu/thread_pool.h"
#include "ops/select/kernel_table.h"

namespace moe::cpu {

// Of grouped_matmul. `pool` must outlive the table.
void AddMatmulVariants(KernelTable& table, ThreadPool& pool);

}  // namespace moe::cpu
