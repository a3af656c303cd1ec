#pragma once

// The kernels of the ops in ops/defs/latent/.

#include "ops/cpu/highway/kernels.h"
#include "ops/cpu/reference/kernels.h"

namespace moe::cpu {
namespace reference {

void AbsorbQueries(const Launch& op);
void ExpandValues(const Launch& op);
void LatentCacheWrite(const Launch& op);
void LatentHeads(const Launch& op);
void LatentHeadsGrad(const Launch& op);
void PagedLatentAttention(const Launch& op);

}  // namespace reference

namespace highway {

Recipe AbsorbQueries(const Problem& problem);
Recipe ExpandValues(const Problem& problem);
Recipe LatentCacheWrite(const Problem& problem);
Recipe LatentHeads(const Problem& problem);
Recipe LatentHeadsGrad(const Problem& problem);
Recipe PagedLatentAttention(const Problem& problem);

}  // namespace highway
}  // namespace moe::cpu
