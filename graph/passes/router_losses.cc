#include "graph/passes/router_losses.h"

#include <algorithm>

#include "graph/builder.h"

namespace moe {

StatusOr<RouterLosses> AppendRouterLosses(Graph& graph) {
  RouterLosses added;
  const auto routers =
      std::ranges::count_if(graph.nodes, [](const Node& node) { return node.Is("route"); });
  if (routers == 0) return added;
  const auto publish = [&](ValueId id, std::string name) {
    graph.values[id].name = std::move(name);
    graph.values[id].role = Role::kOutput;
  };
  added.mask = graph.Add({"train:mask", Role::kInput, {DType::kI32, {1}, Symbol::kTokens}});
  for (const Node& node : std::exchange(graph.nodes, {})) {
    graph.nodes.push_back(node);
    if (!node.Is("route")) continue;
    const auto append = [&](std::string_view op, ValueIds inputs,
                            Attributes attributes) -> StatusOr<ValueId> {
      const auto results = AppendNode(graph, op, std::move(inputs), std::move(attributes));
      if (!results.ok()) return Within(op, results.status());
      graph.nodes.back().stage = node.stage;
      return results->front();
    };
    const ValueId logits = node.inputs[0];
    MOE_ASSIGN_OR_RETURN(const ValueId counts,
                         append("count_choices", {node.outputs[0], added.mask},
                                {{"experts", graph.values[logits].type.dims[1]}}));
    publish(counts, Cat("train:counts.", added.counts.size()));
    added.counts.push_back(counts);
    MOE_ASSIGN_OR_RETURN(added.losses,
                         append("router_losses", {logits, counts, added.mask, added.losses},
                                {{"top_k", node.attributes.Int("top_k")},
                                 {"score", node.attributes.String("score")},
                                 {"weight", 1.0 / routers}}));
  }
  publish(added.losses, "train:router_losses");
  return added;
}

}  // namespace moe
