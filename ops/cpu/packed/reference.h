#pragma once

// The references of the ops on packed weights.

#include "ops/cpu/reference/kernels.h"

namespace moe::cpu::reference {

void PackedGemm(const Launch& op);
void PackedRoutedExperts(const Launch& op);
int64_t PackedRoutedExpertsWorkspace(const Problem& problem);
void PackedSwiglu(const Launch& op);

}  // namespace moe::cpu::reference
