#pragma once

#include "ops/cpu/reference/kernels.h"

namespace moe::cpu::reference {

void LiveCounts(const Launch& op);
void LocateRows(const Launch& op);

}  // namespace moe::cpu::reference
