#include "graph/passes/replicas.h"

#include <algorithm>
#include <set>
#include <utility>

#include "graph/passes/fp8.h"
#include "graph/passes/placement.h"
#include "graph/validate.h"
#include "ops/defs/routing.h"

namespace moe {

std::vector<SlottedLayer> SlottedLayers(const Graph& graph) {
  const Uses uses(graph);
  const std::vector<ValueId> all = ExpertWeights(graph);
  const auto scales = ScalesOfWeights(graph);
  std::vector<SlottedLayer> layers;
  for (const Node& pick : graph.nodes) {
    if (!pick.Is("pick_replicas")) continue;
    const Node& prepare = graph.nodes[uses.consumers[pick.outputs[0]].front()];
    std::set<ValueId> weights;
    for (const ValueId handle : prepare.outputs) {
      for (const int reader : uses.consumers[handle]) {
        for (const ValueId id : graph.nodes[reader].inputs) {
          if (std::ranges::binary_search(all, id)) weights.insert(id);
          if (const auto found = scales.find(id); found != scales.end())
            weights.insert(found->second);
        }
      }
    }
    layers.push_back({graph.values[pick.inputs[1]].type.dims[0],
                      prepare.attributes.Int("experts"),
                      pick.inputs[1],
                      {weights.begin(), weights.end()}});
  }
  return layers;
}

Status AddReplicas(Graph& graph, const std::function<int64_t(int64_t experts)>& slots_for,
                   int most_copies) {
  constexpr std::string_view kNeeds =
      "balancing needs experts with a router and weights of their own";
  std::vector<ValueId> routed;
  size_t tables = 0;
  for (Node& node : std::exchange(graph.nodes, {})) {
    if (node.Is("route")) routed.push_back(node.outputs[0]);
    if (node.Is("ep_prepare")) {
      if (routed.size() != tables + 1 || routed.back() != node.inputs[0])
        return Unsupported(kNeeds);
      const int64_t experts = node.attributes.Int("experts");
      const int64_t slots = slots_for(experts);
      MOE_REQUIRE(slots <= kMaxExperts, experts, " experts and their replicas need ", slots,
                  " slots, past the limit of ", kMaxExperts);
      // No stored graph can have a name with a space.
      const ValueId table = graph.Add({Cat("replicas of ", tables++),
                                       Role::kParameter,
                                       {DType::kI32, {experts, 1 + most_copies}}});
      const ValueId picked = graph.Add({});
      graph.nodes.push_back({FindOp("pick_replicas"), {node.inputs[0], table}, {picked}});
      node.inputs[0] = picked;
      node.attributes["experts"] = slots;
    }
    graph.nodes.push_back(std::move(node));
  }
  MOE_REQUIRE(tables > 0, "the model has no experts to balance");
  if (routed.size() != tables) return Unsupported(kNeeds);

  std::set<ValueId> slotted;
  for (const SlottedLayer& layer : SlottedLayers(graph)) {
    for (const ValueId id : layer.weights) {
      Value& weights = graph.values[id];
      if (weights.role != Role::kParameter || !slotted.insert(id).second)
        return Unsupported(kNeeds);
      weights.type.dims[0] = layer.slots;
    }
  }
  return InferTypes(graph);
}

}  // namespace moe
