#pragma once

// The products of ops/defs/team/products.h on Hopper, each with its collective in one kernel.

#include "ops/cuda/kernels/launchers.h"
#include "ops/cuda/tiles/context.h"
#include "ops/defs/team/kind.h"

namespace moe::cuda {

inline constexpr int64_t kTeamFlagBytes = int64_t{40} << 10;

// A rank's team. The default is a team of one, which needs no symmetric memory.
struct ProductTeam {
  tiles::DeviceContext context;
  tiles::Region flags;  // kTeamFlagBytes, zero at first, that serve nothing else.
  tiles::Region arena;  // Holds the workspace, and may hold the result.
};

enum class Pairing { kBySize, kSingle, kPaired };

struct TeamProductOptions {
  TeamProductKind kind;
  float scale = 1;
  Pairing pairing = Pairing::kBySize;
};

// Loading a kernel can wait for those that run, which may be waiting for this rank.
cudaError_t PreloadTeamProducts();

// All of the team give the same sizes and live rows, and a queue with as many multiprocessors. The
// workspace holds one rank's whole product, or for kGatherInput the whole of x.
cudaError_t HopperTeamProduct(const Queue& queue, const Call& call,
                              const TeamProductOptions& options, const ProductTeam& team);

}  // namespace moe::cuda
