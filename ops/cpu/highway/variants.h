#pragma once

#include <string_view>

#include "ops/cpu/thread_pool.h"
#include "ops/select/kernel_table.h"

namespace moe::cpu {

// Adds the tuned variant "highway" of the ops in which a model spends its time. They compute in f32
// and read weights where they lie. `pool` must outlive the kernels.
void AddHighwayVariants(KernelTable& table, ThreadPool& pool);

// The instruction set that they use: "AVX2", "AVX3" (AVX-512), "NEON" and so on.
std::string_view HighwayTargetName();

}  // namespace moe::cpu
