#pragma once

// Between the two forms of a product that a team shares (see ops/defs/team/products.h).

#include <vector>

#include "graph/graph.h"
#include "graph/passes/rewriter.h"
#include "ops/defs/team/kind.h"
#include "ops/device/communicator.h"

namespace moe {

// The collective of such a product by itself. It joins or cuts columns.
Node PlainCollective(TeamProductKind kind, ValueId x, ValueId y, const Team& team);

// Appends linear and a plain collective, which make `y` as the fused collective would. `operands`
// are a rank's x, weight and bias, and `attributes` are linear's. Types are left to InferTypes.
Status AppendUnfusedProduct(Graph& graph, TeamProductKind kind, ValueIds operands, ValueId y,
                            Attributes attributes, const Team& team);

// Makes one node of each such pair that `filter` wants, if nothing else reads the value between.
// The transport must have peer memory.
void FuseTeamProducts(Graph& graph, const FusionFilter& filter);

}  // namespace moe
