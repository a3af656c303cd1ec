#pragma once

// Experts whose weights are packed codes. Their rows keep the compute type, so the products can be
// replaced before a graph is sharded or split.

#include "graph/graph.h"
#include "graph/passes/rewriter.h"
#include "ops/defs/packed/packing.h"

namespace moe {

// Makes one of QuantisableWeights its codes, adds a parameter for its scales, which ScalesOfWeights
// finds, and turns the products that read it into packed_gemm.
Status MakePacked(Graph& graph, ValueId weights, Packing packing);

// The part of Fuse for what that makes.
void FusePacked(Rewriter& rewriter);

}  // namespace moe
