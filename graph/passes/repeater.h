#pragma once

#include <functional>
#include <vector>

#include "graph/graph.h"

namespace moe {

// Rewrites a graph so that its backward pass makes some of the forward's values again, just before
// it needs them, and they need not be kept.
class Repeater {
 public:
  // Gives what the backward pass is to read in place of `value`, which the forward `producer`
  // wrote: the value itself, or one that it makes with Repeat or Append.
  using Policy = std::function<ValueId(const Node& producer, ValueId value)>;

  // The graph has no nodes from here until Run.
  explicit Repeater(Graph& graph) : graph_(graph), nodes_(graph.TakeNodes()) {}

  void Run(const Policy& policy);

  // Appends a node to the backward pass, with a new result of each type, and returns those.
  ValueIds Append(Node node, const std::vector<TensorType>& types);
  // Appends a copy of `producer`, whose operands the policy decides on in turn, and returns its
  // result for `value`.
  ValueId Repeat(const Node& producer, ValueId value);
  // What the policy gives for any value. One that lies very far up a chain of repeats is kept.
  ValueId StandIn(ValueId value);

  // Of the graph as it was given.
  const Node& node(int index) const { return nodes_[index]; }

 private:
  Graph& graph_;
  const std::vector<Node> nodes_;
  const Policy* policy_ = nullptr;
  Stage stage_;
  int depth_ = 0;  // Of the policy's calls within one another.
  // Both of the values given.
  std::vector<int> forward_producers_;  // -1 for none.
  std::vector<ValueId> stand_ins_;      // kAbsent until it is decided.
};

}  // namespace moe
