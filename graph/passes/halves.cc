#include "graph/passes/halves.h"

namespace moe {

Halves SplitInHalves(const Graph& graph, size_t forward_nodes) {
  Halves halves{graph, graph};
  halves.forward.nodes.resize(forward_nodes);
  std::vector<Node>& later = halves.backward.nodes;
  later.erase(later.begin(), later.begin() + forward_nodes);

  const Uses forward(halves.forward);
  const Uses backward(halves.backward);
  for (ValueId id = 0; id < graph.values.size(); ++id) {
    if (forward.producer[id] < 0 || backward.consumers[id].empty()) continue;
    if (graph.values[id].role == Role::kTemporary) halves.saved.push_back(id);
    halves.forward.values[id].role = Role::kOutput;
    halves.backward.values[id].role = Role::kInput;
  }
  return halves;
}

}  // namespace moe
