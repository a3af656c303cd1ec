#pragma once

#include "graph/graph.h"
#include "graph/passes/rewriter.h"

namespace moe {

// Replaces runs of nodes by the fused ops that `filter` wants: routed_experts, grouped_swiglu,
// keeping_swiglu, attention_inputs and add_rms_norm. The graph computes the same, within rounding,
// with any filter.
void Fuse(Graph& graph, const FusionFilter& filter);

}  // namespace moe
