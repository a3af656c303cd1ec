#pragma once

#include <vector>

#include "graph/graph.h"

namespace moe {

// A differentiated graph as two, for a caller that has work of its own between them.
struct Halves {
  Graph forward;
  Graph backward;
  // What the backward half reads of the forward's temporaries: outputs there, and inputs here.
  std::vector<ValueId> saved;
};

// The first `forward_nodes` nodes of `graph` are the forward pass.
Halves SplitInHalves(const Graph& graph, size_t forward_nodes);

}  // namespace moe
