#include "graph/builder.h"

#include "graph/validate.h"
#include "ops/device/kernel.h"

namespace moe {

StatusOr<Node> MakeNode(std::string_view op, ValueIds inputs, ValueIds outputs,
                        Attributes attributes) {
  const OpDef* def = FindOp(op);
  if (def == nullptr) return Unsupported("unknown op ", Quoted(op));
  MOE_RETURN_IF_ERROR(CompleteAttributes(*def, attributes));
  if (inputs.size() < def->inputs.size()) inputs.resize(def->inputs.size(), kAbsent);
  return Node{def, std::move(inputs), std::move(outputs), std::move(attributes)};
}

StatusOr<ValueIds> AppendNode(Graph& graph, std::string_view op, ValueIds inputs,
                              Attributes attributes) {
  MOE_ASSIGN_OR_RETURN(Node node, MakeNode(op, std::move(inputs), {}, std::move(attributes)));
  MOE_ASSIGN_OR_RETURN(const std::vector<TensorType> types, graph.Infer(node));
  for (const TensorType& type : types) {
    MOE_RETURN_IF_ERROR(ValidateType(type));
    node.outputs.push_back(graph.Add({.type = type}));
  }
  return graph.nodes.emplace_back(std::move(node)).outputs;
}

ValueId GraphBuilder::Input(std::string name, const TensorType& type) {
  return Declare({std::move(name), Role::kInput, type});
}

ValueId GraphBuilder::Parameter(std::string name, const Dims& dims) {
  return Declare({std::move(name), Role::kParameter, {DType::kF32, dims}});
}

ValueId GraphBuilder::Declare(Value value) {
  status_.Update(Within(value.name, ValidateType(value.type)));
  return status_.ok() ? graph_.Add(std::move(value)) : kAbsent;
}

void GraphBuilder::Output(std::string name, ValueId value) {
  if (!status_.ok()) return;
  if (value == kAbsent || graph_.values[value].role != Role::kTemporary) {
    status_ = InvalidArgument("output ", Quoted(name), " must be a new result of a node");
    return;
  }
  graph_.values[value].name = std::move(name);
  graph_.values[value].role = Role::kOutput;
}

ValueId GraphBuilder::Apply(std::string_view op, ValueIds inputs, Attributes attributes) {
  const ValueIds results = ApplyAll(op, std::move(inputs), std::move(attributes));
  return results.empty() ? kAbsent : results.front();
}

ValueIds GraphBuilder::ApplyAll(std::string_view op, ValueIds inputs, Attributes attributes) {
  if (status_.ok()) {
    auto results = AppendNode(graph_, op, std::move(inputs), std::move(attributes));
    if (results.ok()) return *std::move(results);
    status_ = Within(op, results.status());
  }
  ValueIds none(kMaxOutputs, kAbsent);
  return none;
}

int64_t GraphBuilder::Columns(ValueId value) const {
  return value == kAbsent ? 1 : graph_.values[value].type.dims.Count(1);
}

StatusOr<Graph> GraphBuilder::Finish() && {
  MOE_RETURN_IF_ERROR(status_);
  MOE_RETURN_IF_ERROR(ValidateLogical(graph_));
  return std::move(graph_);
}

}  // namespace moe
