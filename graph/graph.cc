#include "graph/graph.h"

#include <algorithm>
#include <array>
#include <utility>

#include "ops/device/call.h"

namespace moe {

std::string_view NameOf(Role role) {
  constexpr std::array kNames = {"input", "output", "parameter", "temporary", "state"};
  return kNames[static_cast<size_t>(role)];
}

std::string_view NameOf(StreamKind stream) {
  return stream == StreamKind::kCompute ? "compute" : "collective";
}

ValueId Graph::Add(Value value) {
  values.push_back(std::move(value));
  return static_cast<ValueId>(values.size()) - 1;
}

std::vector<Node> Graph::TakeNodes() {
  std::vector<Node> room;
  room.reserve(nodes.size() + nodes.size() / 2);
  return std::exchange(nodes, std::move(room));
}

ValueId Graph::Find(std::string_view name) const {
  const auto found = std::ranges::find(values, name, &Value::name);
  if (name.empty() || found == values.end()) return kAbsent;
  return static_cast<ValueId>(found - values.begin());
}

std::vector<ValueId> Graph::WithRole(Role role) const {
  std::vector<ValueId> ids;
  for (ValueId id = 0; id < values.size(); ++id) {
    if (values[id].role == role) ids.push_back(id);
  }
  return ids;
}

std::string Graph::Label(ValueId id) const {
  if (values[id].whole != kAbsent) return Cat(Label(values[id].whole), "#", values[id].chunk);
  return "%" + (values[id].name.empty() ? std::to_string(id) : values[id].name);
}

OutputTypes Graph::Infer(const Node& node) const {
  absl::InlinedVector<std::optional<TensorType>, kMaxInputs> types(node.inputs.size());
  for (size_t i = 0; i < types.size(); ++i) {
    if (node.inputs[i] != kAbsent) types[i] = values[node.inputs[i]].type;
  }
  return InferOutputs(*node.op, {types, node.attributes, activation});
}

Problem Graph::ProblemOf(const Node& node, const Sizes& sizes) const {
  const auto describe = [&](ValueId id) -> Tensor {
    if (id == kAbsent) return {};
    const Value& value = values[id];
    return {.dtype = value.type.dtype, .dims = value.type.Resolve(sizes)};
  };
  Problem problem{.op = node.op,
                  .attributes = node.attributes,
                  .occupancy = node.occupancy,
                  .activation = activation,
                  .expert_stride = node.expert_stride,
                  .follows = node.gate != kAbsent && !node.op->collective};
  problem.inputs.reserve(node.inputs.size());
  problem.outputs.reserve(node.outputs.size());
  std::ranges::transform(node.inputs, std::back_inserter(problem.inputs), describe);
  std::ranges::transform(node.outputs, std::back_inserter(problem.outputs), describe);
  return problem;
}

Uses::Uses(const Graph& graph) : producer(graph.values.size(), -1), consumers(graph.values.size()) {
  // One sweep of the values is quicker than a look at one for each operand.
  std::vector<bool> is_part(graph.values.size());
  for (ValueId id = 0; id < is_part.size(); ++id) is_part[id] = graph.Root(id) != id;
  for (int index = 0; index < graph.nodes.size(); ++index) {
    for (const ValueId id : graph.nodes[index].inputs) {
      if (id == kAbsent) continue;
      consumers[id].push_back(index);
      // To read a part is to read the whole.
      if (is_part[id]) consumers[graph.Root(id)].push_back(index);
    }
    for (const ValueId id : graph.nodes[index].outputs) producer[id] = index;
  }
}

}  // namespace moe
