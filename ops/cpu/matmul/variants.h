#pragma once

#include "ops/cpu/thread_pool.h"
#include "ops/defs/matmul/layout.h"
#include "ops/select/kernel_table.h"

namespace moe::cpu {

// Of grouped_matmul. `pool` must outlive the table.
void AddMatmulVariants(KernelTable& table, ThreadPool& pool);

// For those variants, when the groups end at element `end` of `d`.
void ZeroMatmulRest(const matmul::Layout& layout, const Tensor& d, int64_t end);

}  // namespace moe::cpu
