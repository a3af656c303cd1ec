#include "graph/passes/repeater.h"

namespace moe {

void Repeater::Run(const Policy& policy) {
  policy_ = &policy;
  stand_ins_.assign(graph_.values.size(), kAbsent);
  for (Node node : nodes_) {
    if (node.stage.backward) {
      stage_ = node.stage;
      for (ValueId& id : node.inputs) id = StandIn(id);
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
  if (graph_.values[value].role != Role::kTemporary) return value;
  const Node& producer = nodes_[uses_.producer[value]];
  if (producer.stage.backward) return value;
  return stand_ins_[value] = (*policy_)(producer, value);
}

}  // namespace moe
