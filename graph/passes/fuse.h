#pragma once

#include "graph/graph.h"
#include "graph/passes/rewriter.h"

namespace moe {

// Replaces runs of nodes by the fused ops that `filter` wants. The graph computes the same, within
// rounding, with any filter.
void Fuse(Graph& graph, const FusionFilter& filter);

// Its parts that have files of their own.
void FuseExperts(Rewriter& rewriter);
void FuseGradients(Rewriter& rewriter);
void KeepLogSums(Rewriter& rewriter);

}  // namespace moe
