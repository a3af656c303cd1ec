#pragma once

// The reference kernels of the loss, and of the gradients of what surrounds a decoder's experts.

#include "ops/cpu/reference/kernels.h"

namespace moe::cpu::reference {

// attention.cc
void RopeGrad(const Launch& op);

// attention_grad.cc
void AttentionGrad(const Launch& op);
int64_t AttentionGradWorkspace(const Problem& problem);

// cross_entropy.cc
void CrossEntropy(const Launch& op);
void CrossEntropyGrad(const Launch& op);
void HeadLoss(const Launch& op);
void HeadLossGrad(const Launch& op);

// row_gradients.cc
void Accumulate(const Launch& op);
void ClampGrad(const Launch& op);
void EmbeddingGrad(const Launch& op);
void LinearBiasGrad(const Launch& op);
void RmsNormGrad(const Launch& op);
int64_t RmsNormGradWorkspace(const Problem& problem);
void RmsNormInputGrad(const Launch& op);
void RmsNormWeightGrad(const Launch& op);
int64_t RmsNormWeightGradWorkspace(const Problem& problem);
void SliceGrad(const Launch& op);

// split_heads.cc
void SplitHeads(const Launch& op);
void SplitHeadsGrad(const Launch& op);
int64_t SplitHeadsGradWorkspace(const Problem& problem);

}  // namespace moe::cpu::reference
