#pragma once

#include <vector>

#include "graph/graph.h"

namespace moe {

// All kAbsent or empty for a graph without a router.
struct RouterLosses {
  ValueId mask = kAbsent;    // An input, i32 [tokens]: 0 marks padding.
  ValueId losses = kAbsent;  // An output, f32 [2]: the routers' mean balance loss and mean z-loss.
  // An output for each router, f32 [experts]: how often the tokens of all ranks chose each.
  std::vector<ValueId> counts;
};

// Adds the losses of ops/defs/router_losses.cc, each in its router's stage.
StatusOr<RouterLosses> AppendRouterLosses(Graph& graph);

}  // namespace moe
