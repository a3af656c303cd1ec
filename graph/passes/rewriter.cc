#include "graph/passes/rewriter.h"

#include <algorithm>
#include <span>
#include <utility>

#include "graph/builder.h"

namespace moe {
namespace {

bool Contains(std::span<const int> list, int item) {
  return std::ranges::find(list, item) != list.end();
}

const OpDef* Hole() {
  static const OpDef kHole;
  return &kHole;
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
      for (const int reader : match.rewriter().Consumers(id)) {
        if (!Contains(match.nodes(), reader) && (!kept || reader < place)) return false;
      }
    }
  }
  const OutputTypes types = graph.Infer(fused);
  return types.ok() && std::ranges::equal(*types, fused.outputs, {}, {},
                                          [&](ValueId id) { return graph.values[id].type; });
}

}  // namespace

bool HasNode(const Graph& graph, std::string_view op) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) { return node.Is(op); });
}

std::optional<Node> Fused(std::string_view op, ValueIds inputs, ValueIds outputs,
                          Attributes attributes) {
  StatusOr<Node> node = MakeNode(op, std::move(inputs), std::move(outputs), std::move(attributes));
  if (!node.ok()) return std::nullopt;
  return *std::move(node);
}

Match::Match(const Rewriter& rewriter, int last)
    : graph_(rewriter.graph()), rewriter_(rewriter), nodes_{last} {}

const Node* Match::Take(ValueId value, std::string_view op) {
  const int index = rewriter_.Producer(value);
  if (index < 0 || !graph_.nodes[index].Is(op) ||
      graph_.nodes[index].stage.backward != last().stage.backward)
    return nullptr;
  if (!Contains(nodes_, index)) nodes_.push_back(index);
  return &graph_.nodes[index];
}

void Rewriter::Run(Graph& graph, const FusionFilter& filter,
                   const std::function<void(Rewriter&)>& passes) {
  Rewriter rewriter(graph, filter);
  passes(rewriter);
  std::erase_if(graph.nodes, [](const Node& node) { return node.op == Hole(); });
}

Rewriter::Rewriter(Graph& graph, const FusionFilter& filter)
    : graph_(graph), filter_(filter), ops_(graph.nodes.size()), versions_(graph.nodes.size()) {
  values_.reserve(graph.values.capacity());
  reads_.reserve(4 * graph.nodes.size());
  IndexNewValues();
  for (int index = 0; index < graph.nodes.size(); ++index) IndexNode(index);
}

void Rewriter::IndexNewValues() {
  for (auto id = static_cast<ValueId>(values_.size()); id < graph_.values.size(); ++id)
    values_.push_back({.root = graph_.Root(id)});
}

void Rewriter::IndexNode(int index) {
  const Node& node = graph_.nodes[index];
  const auto note_read = [&](ValueId id) {
    const int place = static_cast<int>(reads_.size());
    reads_.push_back({index, versions_[index], std::exchange(values_[id].last_read, place)});
  };
  ops_[index] = node.op;
  for (const ValueId id : node.outputs) values_[id].producer = index;
  for (const ValueId id : node.inputs) {
    if (id == kAbsent) continue;
    note_read(id);
    if (values_[id].root != id) note_read(values_[id].root);
  }
}

std::vector<int> Rewriter::NodesOf(std::initializer_list<std::string_view> ops) const {
  std::vector<int> found;
  for (const std::string_view name : ops) {
    const OpDef* op = FindOp(name);
    for (int index = 0; index < ops_.size(); ++index) {
      if (ops_[index] == op) found.push_back(index);
    }
  }
  std::ranges::sort(found);
  return found;
}

NodeList Rewriter::Consumers(ValueId id) const {
  NodeList consumers;
  for (int place = values_[id].last_read; place >= 0; place = reads_[place].previous) {
    const Read& read = reads_[place];
    if (read.version == versions_[read.node]) consumers.push_back(read.node);
  }
  std::ranges::sort(consumers);
  return consumers;
}

void Rewriter::Replace(int index, Node node) {
  IndexNewValues();
  for (const ValueId id : graph_.nodes[index].outputs) values_[id].producer = -1;
  graph_.nodes[index] = std::move(node);
  ++versions_[index];
  IndexNode(index);
}

void Rewriter::Erase(int index) { Replace(index, {.op = Hole()}); }

void Rewriter::Apply(std::string_view last_op, const Pattern& pattern) {
  // All are matched before any is replaced, so none builds on another.
  std::vector<bool> taken(graph_.nodes.size());
  std::vector<std::pair<NodeList, Node>> replacements;
  for (const int index : NodesOf({last_op})) {
    Match match(*this, index);
    std::optional<Node> fused = pattern(match);
    if (!fused) continue;
    fused->occupancy = match.last().occupancy;
    fused->chunk = match.last().chunk;
    fused->stage = match.last().stage;
    if (std::ranges::any_of(match.nodes(), [&](int node) { return taken[node]; }) ||
        !CanReplace(match, *fused) || !Wants(*fused)) {
      continue;
    }
    for (const int node : match.nodes()) taken[node] = true;
    attributes_.Share(*fused);
    replacements.emplace_back(match.nodes(), *std::move(fused));
  }
  for (auto& [nodes, fused] : replacements) {
    for (const int index : std::span(nodes).subspan(1)) Erase(index);
    Replace(nodes.front(), std::move(fused));
  }
}

}  // namespace moe
