#include "graph/passes/placement.h"

#include <algorithm>
#include <set>

#include "graph/passes/fp8.h"

namespace moe {

StatusOr<Placement> Placement::Make(int64_t experts, int ranks,
                                    std::span<const int32_t> expert_ranks) {
  MOE_REQUIRE(expert_ranks.empty() || std::ssize(expert_ranks) == experts,
              "the table of expert ranks has ", expert_ranks.size(), " entries, but a layer has ",
              experts, " experts");
  const auto rank_of = [&](int64_t expert) {
    return expert_ranks.empty() ? expert * ranks / experts : expert_ranks[expert];
  };
  Placement placement;
  std::vector<int32_t> held(ranks);
  for (int64_t expert = 0; expert < experts; ++expert) {
    const int64_t rank = rank_of(expert);
    MOE_REQUIRE(rank >= 0 && rank < ranks, "expert ", expert, " is placed on rank ", rank,
                ", expected 0 to ", ranks - 1);
    placement.homes.push_back(held[rank]++);
  }
  placement.per_rank = std::ranges::max(held);
  for (int64_t expert = 0; expert < experts; ++expert)
    placement.homes[expert] += rank_of(expert) * placement.per_rank;
  return placement;
}

std::vector<int32_t> Placement::ExpertsOf(int rank) const {
  std::vector<int32_t> experts;
  for (int32_t expert = 0; expert < homes.size(); ++expert) {
    if (homes[expert] / per_rank == rank) experts.push_back(expert);
  }
  return experts;
}

std::vector<ValueId> ExpertWeights(const Graph& graph) {
  std::set<ValueId> ids;
  for (const Node& node : graph.nodes) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const OperandDef& operand = node.op->inputs[i];
      const bool matrices = operand.element == Element::kWeight && operand.rank == 3;
      if ((matrices || operand.of_experts) && node.inputs[i] != kAbsent) ids.insert(node.inputs[i]);
    }
  }
  for (const auto& [weights, scales] : ScalesOfWeights(graph)) ids.insert(scales);
  return {ids.begin(), ids.end()};
}

ValueId HomesParameter(Graph& graph, int64_t experts) {
  // No stored graph can have a name with a space.
  const std::string name = Cat("homes of ", experts);
  const ValueId found = graph.Find(name);
  return found != kAbsent ? found : graph.Add({name, Role::kParameter, {DType::kI32, {experts}}});
}

}  // namespace moe
