#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace moe {

// Says whether a fused node is worth having: whether the device has a tuned kernel for it.
using FusionFilter = std::function<bool(const Node&)>;

// What Uses tells, in three allocations and not one a value: every candidate schedule of every
// bucket needs it anew after each fusion.
class FlatUses {
 public:
  explicit FlatUses(const Graph& graph);

  int producer(ValueId id) const { return producers_[id]; }
  std::span<const int> consumers(ValueId id) const {
    return std::span(consumers_).subspan(starts_[id], starts_[id + 1] - starts_[id]);
  }

 private:
  std::vector<int> producers_;
  std::vector<int> starts_;
  std::vector<int> consumers_;
};

bool HasNode(const Graph& graph, std::string_view op);
// `erased` has a flag for each node.
void EraseNodes(Graph& graph, const std::vector<bool>& erased);

// The nodes that a pattern has matched so far, found by walking back from its last one.
class Match {
 public:
  Match(const Graph& graph, const FlatUses& uses, int last)
      : graph_(graph), uses_(uses), nodes_{last} {}

  const Graph& graph() const { return graph_; }
  const FlatUses& uses() const { return uses_; }
  const Node& last() const { return graph_.nodes[nodes_.front()]; }
  const std::vector<int>& nodes() const { return nodes_; }

  // Adds the node that writes `value` and returns it, if it is an `op` of the same pass, forward
  // or backward; otherwise null.
  const Node* Take(ValueId value, std::string_view op);

 private:
  const Graph& graph_;
  const FlatUses& uses_;
  std::vector<int> nodes_;
};

// A node of a fused op, as MakeNode makes it, or nothing.
std::optional<Node> Fused(std::string_view op, std::vector<ValueId> inputs,
                          std::vector<ValueId> outputs, Attributes attributes = {});

// Extends a match and returns the one node that computes the same, or nothing.
using Pattern = std::function<std::optional<Node>(Match&)>;

// Tries `pattern` on each node of `last_op`. The fused node takes that node's place, provided that
// nothing else needs a value that would vanish or come too late, and that `filter` wants it.
void Rewrite(Graph& graph, std::string_view last_op, const Pattern& pattern,
             const FusionFilter& filter);

}  // namespace moe
