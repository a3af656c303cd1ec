#include "graph/passes/precision.h"

#include "graph/validate.h"
#include "ops/defs/einsum/ops.h"

namespace moe {

Status SetPrecision(Graph& graph, DType activation,
                    const std::function<DType(const Value&)>& weight_type) {
  graph.activation = activation;
  for (const Node& node : graph.nodes) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] == kAbsent) continue;
      Value& value = graph.values[node.inputs[i]];
      const Element element = node.op->inputs[i].element;
      if (element == Element::kActivation) {
        value.type.dtype = activation;
      } else if (element == Element::kWeight ||
                 (einsum::IsMatrix(*node.op, i) && IsFloat(value.type.dtype) &&
                  !IsFp8(value.type.dtype))) {
        value.type.dtype = value.role == Role::kParameter ? weight_type(value) : activation;
      }
    }
  }
  return Within(Cat("the graph cannot run in ", activation), InferTypes(graph));
}

}  // namespace moe
