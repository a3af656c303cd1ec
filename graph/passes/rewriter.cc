#include "graph/passes/rewriter.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "graph/builder.h"

namespace moe {
namespace {

template <typename T>
bool Contains(const std::vector<T>& list, T item) {
  return std::ranges::find(list, item) != list.end();
}

bool CanReplace(const Match& match, const Node& fused) {
  const Graph& graph = match.graph();
  const int place = match.nodes().front();
  for (const int index : match.nodes()) {
    for (const ValueId id : graph.nodes[index].outputs) {
      const bool kept = Contains(fused.outputs, id);
      if (!kept && (graph.values[id].role != Role::kTemporary || Contains(fused.inputs, id))) {
        return false;
      }
      for (const int reader : match.uses().consumers(id)) {
        if (!Contains(match.nodes(), reader) && (!kept || reader < place)) return false;
      }
    }
  }
  const OutputTypes types = graph.Infer(fused);
  return types.ok() && std::ranges::equal(*types, fused.outputs, {}, {},
                                          [&](ValueId id) { return graph.values[id].type; });
}

// From the last read to the first. To read a part is to read the whole.
template <typename Visit>
void ForEachReadBackwards(const Graph& graph, Visit visit) {
  for (int index = static_cast<int>(graph.nodes.size()) - 1; index >= 0; --index) {
    for (const ValueId id : graph.nodes[index].inputs) {
      if (id == kAbsent) continue;
      visit(id, index);
      if (graph.Root(id) != id) visit(graph.Root(id), index);
    }
  }
}

}  // namespace

FlatUses::FlatUses(const Graph& graph)
    : producers_(graph.values.size(), -1), starts_(graph.values.size() + 1) {
  for (int index = 0; index < graph.nodes.size(); ++index) {
    for (const ValueId id : graph.nodes[index].outputs) producers_[id] = index;
  }
  // Each value's start begins as its end, and moves down as its consumers are filled in.
  ForEachReadBackwards(graph, [&](ValueId id, int /*index*/) { ++starts_[id]; });
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  consumers_.resize(starts_.back());
  ForEachReadBackwards(graph, [&](ValueId id, int index) { consumers_[--starts_[id]] = index; });
}

bool HasNode(const Graph& graph, std::string_view op) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) { return node.Is(op); });
}

void EraseNodes(Graph& graph, const std::vector<bool>& erased) {
  const Node* first = graph.nodes.data();
  std::erase_if(graph.nodes, [&](const Node& node) { return erased[&node - first]; });
}

std::optional<Node> Fused(std::string_view op, std::vector<ValueId> inputs,
                          std::vector<ValueId> outputs, Attributes attributes) {
  StatusOr<Node> node = MakeNode(op, std::move(inputs), std::move(outputs), std::move(attributes));
  if (!node.ok()) return std::nullopt;
  return *std::move(node);
}

const Node* Match::Take(ValueId value, std::string_view op) {
  const int index = uses_.producer(value);
  if (index < 0 || !graph_.nodes[index].Is(op) ||
      graph_.nodes[index].stage.backward != last().stage.backward)
    return nullptr;
  if (!Contains(nodes_, index)) nodes_.push_back(index);
  return &graph_.nodes[index];
}

void Rewrite(Graph& graph, std::string_view last_op, const Pattern& pattern,
             const FusionFilter& filter) {
  if (!HasNode(graph, last_op)) return;
  const FlatUses uses(graph);
  std::vector<bool> taken(graph.nodes.size());
  std::vector<std::pair<int, Node>> replacements;
  for (int index = 0; index < graph.nodes.size(); ++index) {
    if (!graph.nodes[index].Is(last_op)) continue;
    Match match(graph, uses, index);
    std::optional<Node> fused = pattern(match);
    if (!fused) continue;
    fused->occupancy = match.last().occupancy;
    fused->chunk = match.last().chunk;
    fused->stage = match.last().stage;
    if (std::ranges::any_of(match.nodes(), [&](int node) { return taken[node]; }) ||
        !CanReplace(match, *fused) || !filter(*fused)) {
      continue;
    }
    for (const int node : match.nodes()) taken[node] = true;
    replacements.emplace_back(index, *std::move(fused));
  }
  for (auto& [index, fused] : replacements) {
    graph.nodes[index] = std::move(fused);
    taken[index] = false;
  }
  EraseNodes(graph, taken);
}

}  // namespace moe
