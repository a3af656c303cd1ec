#include "ops/cpu/reference/training.h"

namespace moe::cpu::reference {

void CountChoices(const Launch&) {}
void RouterLosses(const Launch&) {}
void RouterLossesGrad(const Launch&) {}

}  // namespace moe::cpu::reference
