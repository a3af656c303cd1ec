#pragma once

// What a sharded graph makes of a link that moves only the rows in use, and tells when they arrive.

#include <vector>

#include "graph/passes/rewriter.h"

namespace moe {

// Gives each exchange with counts the occupancy that even routing would.
void ExpectRowsInUse(Graph& graph);

// The tokens that the forward pass receives.
class Arrivals {
 public:
  explicit Arrivals(const Graph& graph);

  // Whether `node` is a product that gathers such tokens, expert by expert.
  bool GatheredBy(const Node& node) const;

 private:
  std::vector<bool> dispatched_;
};

// Joins each ep_dispatch by a gate to the product that gathers its rows, where `can_follow` accepts
// that product. Returns whether there was one.
bool GateDispatches(Graph& graph, const FusionFilter& can_follow);

// The node that must run before `dispatch`, which has a gate, and before its follower.
Node ShutGateOf(const Node& dispatch);

}  // namespace moe
