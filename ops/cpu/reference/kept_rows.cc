#include "ops/cpu/reference/training.h"

namespace moe::cpu::reference {

void KeepRows(const Launch&) {}
void LaterOffsets(const Launch&) {}
void RestoreRows(const Launch&) {}

}  // namespace moe::cpu::reference
