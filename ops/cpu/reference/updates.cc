#include "ops/cpu/reference/training.h"

namespace moe::cpu::reference {

void Adamw(const Launch&) {}
void AddInto(const Launch&) {}
void Sgd(const Launch&) {}
void SumSquares(const Launch&) {}

}  // namespace moe::cpu::reference
