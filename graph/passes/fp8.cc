#include "graph/passes/fp8.h"

#include <algorithm>
#include <map>
#include <optional>

#include "graph/builder.h"
#include "ops/defs/collectives.h"
#include "ops/defs/fp8/rules.h"

namespace moe {
namespace {

// The operand whose rows `node` only copies, if it is a gather or an exchange of tokens.
std::optional<int> MovedOperand(const Node& node) {
  if (node.Is("ep_dispatch") || node.Is("scatter_rows")) return 0;
  if (node.op->name == "ep_dispatch") return kFirstPayload;
  return std::nullopt;
}

class Fp8Lowering {
 public:
  explicit Fp8Lowering(Graph& graph)
      : graph_(graph),
        uses_(graph),
        scales_(ScalesOfWeights(graph)),
        wanted_as_codes_(graph.values.size()),
        wanted_as_is_(graph.values.size()) {}

  static bool IsMarked(const Graph& graph, const Node& node) {
    return node.Is("grouped_gemm") && IsFp8(graph.values[node.inputs[1]].type.dtype);
  }

  Status Run() {
    nodes_ = std::exchange(graph_.nodes, {});
    for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) NoteNeeds(*node);
    for (const Node& node : nodes_) {
      // Ahead of their first reader, the router, so that routing can take that work in.
      for (const ValueId id : node.inputs) {
        if (id == kAbsent || !wanted_as_codes_[id] || quantised_.contains(id)) continue;
        MOE_ASSIGN_OR_RETURN(quantised_[id], Quantise(node, {id}));
        graph_.nodes.back().occupancy = 1;
      }
      if (IsMarked(graph_, node)) {
        MOE_RETURN_IF_ERROR(LowerProduct(node));
        continue;
      }
      if (MovesCodes(node)) MOE_RETURN_IF_ERROR(MoveCodes(node));
      if (Stays(node)) graph_.nodes.push_back(node);
    }
    return OkStatus();
  }

 private:
  using Pair = ValueIds;  // Codes, and their scales.

  bool MovesCodes(const Node& node) const {
    return MovedOperand(node) && wanted_as_codes_[node.outputs[0]];
  }
  bool Stays(const Node& node) const {
    return !MovesCodes(node) || wanted_as_is_[node.outputs[0]] ||
           graph_.values[node.outputs[0]].role != Role::kTemporary;
  }

  // All later nodes have been seen.
  void NoteNeeds(const Node& node) {
    if (IsMarked(graph_, node)) {
      const int producer = uses_.producer[node.inputs[0]];
      if (producer >= 0 && MovedOperand(nodes_[producer])) wanted_as_codes_[node.inputs[0]] = true;
      return;
    }
    if (MovesCodes(node)) wanted_as_codes_[node.inputs[*MovedOperand(node)]] = true;
    if (!Stays(node)) return;
    for (const ValueId id : node.inputs) {
      if (id != kAbsent) wanted_as_is_[id] = true;
    }
  }

  // Gives the node new results.
  StatusOr<Pair> Append(Node node) {
    MOE_ASSIGN_OR_RETURN(const std::vector<TensorType> types, graph_.Infer(node));
    node.outputs = {graph_.Add({.type = types[0]}), graph_.Add({.type = types[1]})};
    return graph_.nodes.emplace_back(std::move(node)).outputs;
  }

  // At the place of `like` in the step.
  StatusOr<Pair> Quantise(const Node& like, ValueIds inputs) {
    MOE_ASSIGN_OR_RETURN(Node node, MakeNode("quantise_rows", std::move(inputs), {}));
    node.occupancy = like.occupancy;
    node.chunk = like.chunk;
    node.stage = like.stage;
    return Append(std::move(node));
  }

  Status MoveCodes(Node node) {
    const auto operand = node.inputs.begin() + *MovedOperand(node);
    const Pair source = quantised_.at(*operand);
    *operand = source[0];
    node.inputs.insert(operand + 1, source[1]);
    const std::string_view op = node.Is("scatter_rows") ? "scaled_scatter_rows" : "scaled_dispatch";
    node.op = node.op->collective ? FindCollective(op) : FindOp(op);
    const ValueId moved = node.outputs[0];
    MOE_ASSIGN_OR_RETURN(quantised_[moved], Append(std::move(node)));
    return OkStatus();
  }

  Status LowerProduct(Node node) {
    const ValueId x = node.inputs[0], weights = node.inputs[1], offsets = node.inputs[2];
    MOE_REQUIRE(scales_.contains(weights), graph_.Label(weights), " is FP8, but has no scales");
    if (node.inputs[3] != kAbsent) {
      return Unsupported("FP8 experts cannot have a bias such as ", graph_.Label(node.inputs[3]));
    }
    Pair rows;
    if (const auto found = quantised_.find(x); found != quantised_.end()) {
      rows = found->second;
    } else {
      MOE_ASSIGN_OR_RETURN(rows, Quantise(node, {x, offsets}));
    }
    node.op = FindOp("scaled_gemm");
    node.inputs = {rows[0], weights, offsets, rows[1], scales_.at(weights)};
    node.attributes = {};
    MOE_RETURN_IF_ERROR(graph_.Infer(node).status());
    graph_.nodes.push_back(std::move(node));
    return OkStatus();
  }

  Graph& graph_;
  const Uses uses_;
  const std::map<ValueId, ValueId> scales_;
  std::vector<Node> nodes_;  // As they were given.
  std::vector<bool> wanted_as_codes_;
  std::vector<bool> wanted_as_is_;
  std::map<ValueId, Pair> quantised_;
};

}  // namespace

std::vector<ValueId> QuantisableWeights(const Graph& graph) {
  const Uses uses(graph);
  std::vector<ValueId> ids = graph.WithRole(Role::kParameter);
  std::erase_if(ids, [&](ValueId id) {
    const auto multiplies = [&](int index) {
      return graph.nodes[index].Is("grouped_gemm") && graph.nodes[index].inputs[1] == id;
    };
    return uses.consumers[id].empty() || !std::ranges::all_of(uses.consumers[id], multiplies);
  });
  return ids;
}

// No stored graph can have a name with a space.
std::string ScalesName(const Value& weights) { return "scales of " + weights.name; }

ValueId MakeFp8(Graph& graph, ValueId weights) {
  Value& value = graph.values[weights];
  const std::vector<TensorType> types = defs::QuantisedWeights(value.type.dims);
  value.type = types[0];
  return graph.Add({ScalesName(value), Role::kParameter, types[1]});
}

std::map<ValueId, ValueId> ScalesOfWeights(const Graph& graph) {
  std::map<std::string, ValueId> awaited;  // Scales come after their weights.
  std::map<ValueId, ValueId> scales;
  for (const ValueId id : graph.WithRole(Role::kParameter)) {
    const Value& value = graph.values[id];
    if (IsFp8(value.type.dtype) || value.type.dtype == DType::kU8) awaited[ScalesName(value)] = id;
    if (const auto found = awaited.find(value.name); found != awaited.end())
      scales[found->second] = id;
  }
  return scales;
}

Status LowerToFp8(Graph& graph) {
  const auto marked = [&](const Node& node) { return Fp8Lowering::IsMarked(graph, node); };
  if (std::ranges::none_of(graph.nodes, marked)) return OkStatus();
  return Within("lowering to FP8", Fp8Lowering(graph).Run());
}

}  // namespace moe
