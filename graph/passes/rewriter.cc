#include "graph/passes/rewriter.h"

#include <algorithm>

#include "graph/builder.h"

namespace moe {
namespace {

template <typename T>
bool Contains(const std::vector<T>& list, T item) {
  return std::ranges::find(list, item) != list.end();
}

bool CanReplace(const Match& match, const Uses& uses, const Node& fused) {
  const Graph& graph = match.graph();
  const int place = match.nodes().front();
  for (const int index : match.nodes()) {
    for (const ValueId id : graph.nodes[index].outputs) {
      const bool kept = Contains(fused.outputs, id);
      if (!kept && (graph.values[id].role != Role::kTemporary || Contains(fused.inputs, id))) {
        return false;
      }
      for (const int reader : uses.consumers[id]) {
        if (!Contains(match.nodes(), reader) && (!kept || reader < place)) return false;
      }
    }
  }
  const OutputTypes types = graph.Infer(fused);
  return types.ok() && std::ranges::equal(*types, fused.outputs, {}, {},
                                          [&](ValueId id) { return graph.values[id].type; });
}

}  // namespace

std::optional<Node> Fused(std::string_view op, std::vector<ValueId> inputs,
                          std::vector<ValueId> outputs, Attributes attributes) {
  StatusOr<Node> node = MakeNode(op, std::move(inputs), std::move(outputs), std::move(attributes));
  if (!node.ok()) return std::nullopt;
  return *std::move(node);
}

const Node* Match::Take(ValueId value, std::string_view op) {
  const int index = uses_.producer[value];
  if (index < 0 || !graph_.nodes[index].Is(op) ||
      graph_.nodes[index].stage.backward != last().stage.backward)
    return nullptr;
  if (!Contains(nodes_, index)) nodes_.push_back(index);
  return &graph_.nodes[index];
}

void Rewrite(Graph& graph, std::string_view last_op, const Pattern& pattern,
             const FusionFilter& filter) {
  const Uses uses(graph);
  std::vector<bool> taken(graph.nodes.size());
  std::map<int, Node> replacements;
  for (int index = 0; index < graph.nodes.size(); ++index) {
    if (!graph.nodes[index].Is(last_op)) continue;
    Match match(graph, uses, index);
    std::optional<Node> fused = pattern(match);
    if (!fused) continue;
    fused->occupancy = match.last().occupancy;
    fused->chunk = match.last().chunk;
    fused->stage = match.last().stage;
    if (std::ranges::any_of(match.nodes(), [&](int node) { return taken[node]; }) ||
        !CanReplace(match, uses, *fused) || !filter(*fused)) {
      continue;
    }
    for (const int node : match.nodes()) taken[node] = true;
    replacements.emplace(index, *std::move(fused));
  }
  if (replacements.empty()) return;

  std::vector<Node> nodes;
  for (int index = 0; index < graph.nodes.size(); ++index) {
    if (!taken[index]) {
      nodes.push_back(std::move(graph.nodes[index]));
    } else if (const auto found = replacements.find(index); found != replacements.end()) {
      nodes.push_back(std::move(found->second));
    }
  }
  graph.nodes = std::move(nodes);
}

}  // namespace moe
