#pragma once

// The reference kernels of optimisers, routers' losses and rows that are kept for backward.

#include "ops/cpu/reference/kernels.h"

namespace moe::cpu::reference {

// updates.cc
void Adamw(const Launch& op);
void AddInto(const Launch& op);
void Sgd(const Launch& op);
void SumSquares(const Launch& op);

// router_losses.cc
void CountChoices(const Launch& op);
void RouterLosses(const Launch& op);
void RouterLossesGrad(const Launch& op);

// kept_rows.cc
void KeepRows(const Launch& op);
void LaterOffsets(const Launch& op);
void RestoreRows(const Launch& op);

}  // namespace moe::cpu::reference
