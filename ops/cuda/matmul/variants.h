#pragma once

#include <functional>

#include "ops/cuda/matmul/launchers.h"
#include "ops/defs/matmul/grouped_matmul.h"
#include "ops/select/kernel_table.h"

namespace moe::cuda {

// Of grouped_matmul.
void AddMatmulVariants(KernelTable& table, const Chip& chip);

// Queues the products of groups that have been placed. `scratch` is the rest of the workspace.
using PlacedProduct = std::function<cudaError_t(const Queue&, const Call&, const MatmulOperands&,
                                                std::byte* scratch)>;

// The kernel of a variant: PlaceGroups, `product`, and ZeroRest where that has work.
Kernel MatmulKernel(const Problem& problem, PlacedProduct product,
                    int tile_side = kPortableMatmulTile, int64_t scratch_bytes = 0);

// ---- hopper.cc ----
bool FitsHopperMatmul(const Problem& problem);
Kernel PrepareHopperMatmul(const Problem& problem);

}  // namespace moe::cuda
