#pragma once

// Passes that open the routers to the caller. Lists hold one value for each route node, in order.

#include <vector>

#include "graph/graph.h"

namespace moe {

// Makes the chosen expert ids outputs.
std::vector<ValueId> RecordRouting(Graph& graph);

// Adds inputs that dictate the expert ids.
std::vector<ValueId> ReplayRouting(Graph& graph);

// Adds state that counts how often each expert is chosen.
std::vector<ValueId> CountLoad(Graph& graph);

// Adds one counter, shared by all routers, of the rows whose logits were not all finite.
ValueId CountNonFiniteRows(Graph& graph);

}  // namespace moe
