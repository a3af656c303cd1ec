#pragma once

#include <functional>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "graph/attribute_pool.h"
#include "graph/graph.h"

namespace moe {

// Says whether a fused node is worth having: whether the device has a tuned kernel for it.
using FusionFilter = std::function<bool(const Node&)>;

bool HasNode(const Graph& graph, std::string_view op);

class Rewriter;

// The nodes that a pattern has matched so far, found by walking back from its last one.
class Match {
 public:
  Match(const Rewriter& rewriter, int last);

  const Graph& graph() const { return graph_; }
  const Rewriter& rewriter() const { return rewriter_; }
  const Node& last() const { return graph_.nodes[nodes_.front()]; }
  const NodeList& nodes() const { return nodes_; }

  // Adds the node that writes `value` and returns it, if it is an `op` of the same pass, forward
  // or backward; otherwise null.
  const Node* Take(ValueId value, std::string_view op);

 private:
  const Graph& graph_;
  const Rewriter& rewriter_;
  NodeList nodes_;
};

// A node of a fused op, as MakeNode makes it, or nothing.
std::optional<Node> Fused(std::string_view op, ValueIds inputs, ValueIds outputs,
                          Attributes attributes = {});

// Extends a match and returns the one node that computes the same, or nothing.
using Pattern = std::function<std::optional<Node>(Match&)>;

// Replaces and erases the nodes of a graph. Every candidate schedule of every bucket goes through
// some twenty patterns, so each costs little more than its matches: the graph is indexed only
// once, and an erased node leaves a hole, of no op, until the end.
class Rewriter {
 public:
  // Lets `passes` rewrite `graph`, and then closes the holes.
  static void Run(Graph& graph, const FusionFilter& filter,
                  const std::function<void(Rewriter&)>& passes);

  // Values may be added to it directly.
  Graph& graph() { return graph_; }
  const Graph& graph() const { return graph_; }
  // What Uses would tell of the graph as it now is.
  int Producer(ValueId id) const { return values_[id].producer; }
  NodeList Consumers(ValueId id) const;
  bool Wants(const Node& fused) const { return filter_(fused); }
  // Those that are any of `ops`, in order.
  std::vector<int> NodesOf(std::initializer_list<std::string_view> ops) const;

  // A node whose results another is to take over must be erased first.
  void Replace(int index, Node node);
  void Erase(int index);

  // Tries `pattern` on each node of `last_op`. The fused node takes that node's place, provided
  // that nothing else needs a value that would vanish or come too late, and that it is wanted.
  void Apply(std::string_view last_op, const Pattern& pattern);

 private:
  // The reads of a value are a list, from the last one noted. None is ever taken out, which would
  // take quadratic time for a value that every layer reads: it lapses when its node is replaced.
  struct Read {
    int node;
    int version;
    int previous;
  };
  struct Indexed {
    ValueId root;
    int producer = -1;
    int last_read = -1;
  };

  Rewriter(Graph& graph, const FusionFilter& filter);

  void IndexNewValues();
  void IndexNode(int index);

  Graph& graph_;
  const FusionFilter& filter_;
  AttributePool attributes_;
  // Nodes and values are large, so these answer searches without a look at them.
  std::vector<const OpDef*> ops_;  // Each node's.
  std::vector<int> versions_;      // How often each node has been replaced.
  std::vector<Indexed> values_;
  std::vector<Read> reads_;
};

}  // namespace moe
