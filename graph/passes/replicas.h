#pragma once

// Experts that can move between ranks, and be on several at once. A layer gets slots in place of
// its experts, and a table turns the router's choices into slots. All later passes take the slots
// for experts, so moving one changes weights and that table, and no plan.

#include <cstdint>
#include <functional>
#include <vector>

#include "graph/graph.h"

namespace moe {

// `slots_for` gives the slots of a layer with so many experts. An expert may have `most_copies`.
Status AddReplicas(Graph& graph, const std::function<int64_t(int64_t experts)>& slots_for,
                   int most_copies);

struct SlottedLayer {
  int64_t experts;
  int64_t slots;
  ValueId table;                 // The parameter that pick_replicas reads.
  std::vector<ValueId> weights;  // Those of ExpertWeights that are the layer's, now one a slot.
};

// In the order of the routers.
std::vector<SlottedLayer> SlottedLayers(const Graph& graph);

}  // namespace moe
