#pragma once

// What a sharded graph makes of a link that moves only the rows in use, and tells when they arrive.

#include <array>
#include <vector>

#include "graph/passes/rewriter.h"

namespace moe {

// Gives each exchange with counts the occupancy that even routing would.
void ExpectRowsInUse(Graph& graph);

// The rows that a rank's experts receive: tokens, and the gradients of their results.
class Arrivals {
 public:
  explicit Arrivals(const Graph& graph);

  // Whether `node` is a product that gathers such rows of its own pass, expert by expert.
  bool GatheredBy(const Node& node) const;

 private:
  std::array<std::vector<bool>, 2> received_;  // Forward and backward.
};

// Lets the products that only do the overflow of KeepProducts gather their own rows, where
// `can_follow` accepts that. Behind a gate, they then wait for tokens only if there is an overflow.
void GatherOverflow(Graph& graph, const FusionFilter& can_follow);

// Joins each ep_dispatch and ep_combine_grad by a gate to the product that gathers its rows, where
// `can_follow` accepts that product. Such a transfer takes in its scatter_rows. Returns whether
// there was one.
bool GateDispatches(Graph& graph, const FusionFilter& can_follow);

// For an ordered graph. Lets each gated transfer carry the ep_prepare that is next on its stream,
// if that is ready in time, which saves a transfer's latency. Returns whether any does.
bool CarryPreparations(Graph& graph);

// The node that must run before `dispatch`, which has a gate, and before its follower.
Node ShutGateOf(const Node& dispatch);

}  // namespace moe
