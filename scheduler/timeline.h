#pragma once

// The cost model, and the list scheduler that orders a graph's nodes by it.

#include <vector>

#include "graph/graph.h"
#include "ops/device/communicator.h"

namespace moe {

struct CostModel {
  // `beside_transfers`: the node may have to leave room for one.
  double Seconds(const Cost& cost, const Node& node, DType activation, bool beside_transfers) const;

  Speeds speeds;
  Link link;
};

// When the model expects each node of a graph to run.
struct Timeline {
  std::vector<double> starts;
  std::vector<double> seconds;
  double total = 0;
};

// The nodes one after another, as they stand.
Timeline SerialTimeline(const Graph& graph, const Sizes& sizes, const CostModel& model);

// Reorders the nodes so that the two streams keep each other busy. A stream that falls free takes,
// of the nodes that can start soonest, the one with the least work between it and a collective. So
// transfers are fed first and chunks finish in turn, while work that no transfer waits for (shared
// experts, weight gradients) is left to fill the gaps. Only costs decide, so all ranks agree.
// No node passes those that are two stages before it, nor a backward one any of the forward pass.
Timeline ScheduleNodes(Graph& graph, const Sizes& sizes, const CostModel& model);

}  // namespace moe
