#include "graph/passes/repeater.h"

namespace moe {
namespace {

// Each repeat recurses into its operands, and a chain of them can be as long as the graph.
constexpr int kMaxRepeatDepth = 256;

}  // namespace

void Repeater::Run(const Policy& policy) {
  policy_ = &policy;
  stand_ins_.assign(graph_.values.size(), kAbsent);
  forward_producers_.assign(graph_.values.size(), -1);
  for (int index = 0; index < nodes_.size(); ++index) {
    Node node = nodes_[index];
    if (node.stage.backward) {
      stage_ = node.stage;
      for (ValueId& id : node.inputs) id = StandIn(id);
    } else {
      for (const ValueId id : node.outputs) forward_producers_[id] = index;
    }
    graph_.nodes.push_back(std::move(node));
  }
}

ValueIds Repeater::Append(Node node, const std::vector<TensorType>& types) {
  node.stage = stage_;
  node.outputs.clear();
  for (const TensorType& type : types) node.outputs.push_back(graph_.Add({.type = type}));
  return graph_.nodes.emplace_back(std::move(node)).outputs;
}

ValueId Repeater::Repeat(const Node& producer, ValueId value) {
  Node copy = producer;
  for (ValueId& id : copy.inputs) id = StandIn(id);
  std::vector<TensorType> types;
  types.reserve(producer.outputs.size());
  for (const ValueId id : producer.outputs) types.push_back(graph_.values[id].type);
  const ValueIds results = Append(std::move(copy), types);

  for (size_t i = 0; i < results.size(); ++i) stand_ins_[producer.outputs[i]] = results[i];
  return stand_ins_[value];
}

ValueId Repeater::StandIn(ValueId value) {
  if (value == kAbsent) return value;
  if (stand_ins_[value] != kAbsent) return stand_ins_[value];
  const int producer = forward_producers_[value];
  if (producer < 0 || graph_.values[value].role != Role::kTemporary) return value;
  if (depth_ == kMaxRepeatDepth) return stand_ins_[value] = value;
  ++depth_;
  stand_ins_[value] = (*policy_)(nodes_[producer], value);
  --depth_;
  return stand_ins_[value];
}

}  // namespace moe
