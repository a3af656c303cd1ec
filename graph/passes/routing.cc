#include "graph/passes/routing.h"

namespace moe {
namespace {

// Operands of route.
constexpr int kReplay = 2;
constexpr int kNonFinite = 3;

}  // namespace

std::vector<ValueId> RecordRouting(Graph& graph) {
  std::vector<ValueId> recorded;
  for (const Node& node : graph.nodes) {
    if (!node.Is("route")) continue;
    Value& ids = graph.values[node.outputs[0]];
    ids.role = Role::kOutput;
    if (ids.name.empty()) ids.name = Cat("routing.", recorded.size());
    recorded.push_back(node.outputs[0]);
  }
  return recorded;
}

std::vector<ValueId> ReplayRouting(Graph& graph) {
  std::vector<ValueId> replayed;
  for (Node& node : graph.nodes) {
    if (!node.Is("route")) continue;
    const TensorType type = graph.values[node.outputs[0]].type;
    node.inputs[kReplay] = graph.Add({Cat("replay.", replayed.size()), Role::kInput, type});
    replayed.push_back(node.inputs[kReplay]);
  }
  return replayed;
}

std::vector<ValueId> CountLoad(Graph& graph) {
  std::vector<ValueId> loads;
  // After all other nodes, so that none of them stands in the way of a fusion.
  for (const Node& node : std::vector(graph.nodes)) {
    if (!node.Is("route")) continue;
    const int64_t experts = graph.values[node.inputs[0]].type.dims[1];
    loads.push_back(
        graph.Add({Cat("load.", loads.size()), Role::kState, {DType::kI64, {experts}}}));
    graph.nodes.push_back({FindOp("count_load"), {node.outputs[0], loads.back()}});
  }
  return loads;
}

ValueId CountNonFiniteRows(Graph& graph) {
  const ValueId counter = graph.Add({"non_finite_rows", Role::kState, {DType::kI64, {1}}});
  for (Node& node : graph.nodes) {
    if (node.Is("route")) node.inputs[kNonFinite] = counter;
  }
  return counter;
}

}  // namespace moe
