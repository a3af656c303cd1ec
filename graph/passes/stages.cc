#include "graph/passes/stages.h"

namespace moe {

void MarkStages(Graph& graph) {
  const Uses uses(graph);
  // For each node, how the number of values in flight changes with it.
  std::vector<int> changes(graph.nodes.size());
  int in_flight = 0;
  for (ValueId id = 0; id < graph.values.size(); ++id) {
    const TensorType& type = graph.values[id].type;
    if (!IsFloat(type.dtype) || type.symbol == Symbol::kNone || uses.consumers[id].empty())
      continue;
    ++(uses.producer[id] < 0 ? in_flight : changes[uses.producer[id]]);
    --changes[uses.consumers[id].back()];
  }
  int stage = 0;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    graph.nodes[index].stage.index = stage;
    in_flight += changes[index];
    if (in_flight <= 1) ++stage;
  }
}

}  // namespace moe
