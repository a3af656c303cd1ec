#pragma once

// The tuned kernels of the ops on packed weights. They are in ops/cpu/highway/gemm.cc.

#include "ops/cpu/highway/kernels.h"

namespace moe::cpu::highway {

Recipe PackedGemm(const Problem& problem);
Recipe PackedSwiglu(const Problem& problem);

}  // namespace moe::cpu::highway
