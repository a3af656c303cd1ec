#pragma once

#include "ops/cpu/thread_pool.h"
#include "ops/select/kernel_table.h"

namespace moe::cpu {

// Adds head_loss and its gradient, made of the table's own products and cross entropy, which take
// the rows a chunk at a time. The table and the pool must stay where they are.
void AddChunkedHeadVariants(KernelTable& table, ThreadPool& pool);

}  // namespace moe::cpu
