#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace moe {

// A node of the named op, which must exist, with its attributes completed and trailing optional
// operands left out as needed.
StatusOr<Node> MakeNode(std::string_view op, ValueIds inputs, ValueIds outputs,
                        Attributes attributes = {});

// Adds such a node to the end of `graph`, with a new temporary for each result, and returns those.
StatusOr<ValueIds> AppendNode(Graph& graph, std::string_view op, ValueIds inputs,
                              Attributes attributes = {});

// Builds a logical graph. The first error sticks and is returned by Finish, so a model reads as a
// plain list of calls.
class GraphBuilder {
 public:
  ValueId Input(std::string name, const TensorType& type);
  ValueId Parameter(std::string name, const Dims& dims);
  void Output(std::string name, ValueId value);

  // Adds a node and returns its only result.
  ValueId Apply(std::string_view op, ValueIds inputs, Attributes attributes = {});
  // Adds a node and returns all of its results.
  ValueIds ApplyAll(std::string_view op, ValueIds inputs, Attributes attributes = {});

  // The columns of a matrix; 1 after an error.
  int64_t Columns(ValueId value) const;

  // The first error, and the graph so far, which is not yet validated.
  const Status& status() const { return status_; }
  const Graph& graph() const { return graph_; }

  StatusOr<Graph> Finish() &&;

 private:
  ValueId Declare(Value value);

  Graph graph_;
  Status status_;
};

}  // namespace moe
