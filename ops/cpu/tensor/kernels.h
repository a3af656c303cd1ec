#pragma once

// The references of the ops in ops/defs/tensor/.

#include "ops/cpu/reference/kernels.h"

namespace moe::cpu::reference {

void BiasedSum(const Launch& op);
void JoinBlocks(const Launch& op);
void JoinLosses(const Launch& op);
void OwnIds(const Launch& op);
void RowSquares(const Launch& op);
void RowSquaresGrad(const Launch& op);
void ShardNorm(const Launch& op);
void ShardNormGrad(const Launch& op);
void SplitBlocks(const Launch& op);

}  // namespace moe::cpu::reference
