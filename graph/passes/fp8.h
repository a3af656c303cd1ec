#pragma once

// Experts whose weights are FP8. Until LowerToFp8, their products stay grouped_gemm nodes, marked
// only by the weights' type, so the passes that match those nodes need not know of it.

#include <map>
#include <vector>

#include "graph/graph.h"
#include "graph/passes/rewriter.h"

namespace moe {

// The parameters that only grouped_gemm reads, as its weights.
std::vector<ValueId> QuantisableWeights(const Graph& graph);

// Makes one of those E4M3, and returns a new parameter for the scales of its blocks.
ValueId MakeFp8(Graph& graph, ValueId weights);
// The name of such a parameter, or of the one that MakePacked adds.
std::string ScalesName(const Value& weights);
// Each of both kinds, by its weights.
std::map<ValueId, ValueId> ScalesOfWeights(const Graph& graph);

// Turns each product with such weights into scaled_gemm. Its rows are quantised before anything
// moves them, so they are gathered, and sent to other ranks, as FP8 with their scales.
Status LowerToFp8(Graph& graph);

// The part of Fuse for what that makes.
void FuseFp8(Rewriter& rewriter);

}  // namespace moe
