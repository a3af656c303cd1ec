#pragma once

#include "graph/graph.h"

namespace moe {

// Numbers the stages of a forward graph. One ends wherever a single value carries all that the
// tokens take on, as the residual stream does after each attention and each feed-forward layer.
void MarkStages(Graph& graph);

}  // namespace moe
