#include "graph/passes/repeater.h"

namespace moe {

void Repeater::Run(const Policy& policy) {
  policy_ = &policy;
  graph_.nodes.clear();
  for (Node node : nodes_) {
    if (node.stage.backward) {
      stage_ = node.stage;
      for (ValueId& id : node.inputs) id = StandIn(id);
    }
    graph_.nodes.push_back(std::move(node));
  }
}

std::vector<ValueId> Repeater::Append(Node node, const std::vector<TensorType>& types) {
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
  const std::vector<ValueId> results = Append(std::move(copy), types);

  for (size_t i = 0; i < results.size(); ++i) stand_ins_[producer.outputs[i]] = results[i];
  return stand_ins_[value];
}

ValueId Repeater::StandIn(ValueId value) {
  if (const auto found = stand_ins_.find(value); found != stand_ins_.end()) return found->second;
  if (value == kAbsent || graph_.values[value].role != Role::kTemporary) return value;
  const Node& producer = nodes_[uses_.producer[value]];
  if (producer.stage.backward) return value;
  const ValueId stand_in = (*policy_)(producer, value);
  return stand_ins_[value] = stand_in;
}

}  // namespace moe
