#include "graph/passes/team_products.h"

#include <optional>
#include <utility>

#include "graph/builder.h"
#include "graph/passes/shard.h"
#include "ops/defs/collectives.h"
#include "ops/defs/team/products.h"

namespace moe {
namespace {

using enum TeamProductKind;

constexpr std::string_view PlainCollectiveOf(TeamProductKind kind) {
  return kind == kAllReduce       ? "all_reduce"
         : kind == kReduceScatter ? "reduce_scatter"
                                  : "all_gather";
}

// The two nodes as one, if they are the unfused form of `kind`.
std::optional<Node> Joined(TeamProductKind kind, const Node& first, const Node& second) {
  const Node& linear = kind == kGatherInput ? second : first;
  const Node& collective = kind == kGatherInput ? first : second;
  if (!linear.Is("linear") || !collective.op->collective ||
      collective.op->name != PlainCollectiveOf(kind) ||
      (kind != kAllReduce && collective.attributes.Int("axis") != 1)) {
    return std::nullopt;
  }
  ValueId bias = linear.inputs[2];
  if (IsReduction(kind)) {
    // A bias of the product's own would be added by every rank.
    if (bias != kAbsent) return std::nullopt;
    bias = collective.inputs[1];
  }
  Node fused = linear;
  fused.op = FindTeamProduct(NameOf(kind));
  fused.inputs = {first.inputs[0], linear.inputs[1], bias};
  fused.outputs = second.outputs;
  for (const auto& [name, value] : AttributesOf(TeamOf(collective.attributes)))
    fused.attributes[name] = value;
  fused.stream = StreamKind::kCollective;
  return fused;
}

// Joins the node at `index` with the one that writes its first operand, if it can.
void JoinWithProducer(Rewriter& rewriter, int index) {
  const Graph& graph = rewriter.graph();
  const Node& second = graph.nodes[index];
  if (second.inputs.empty() || second.inputs[0] == kAbsent) return;
  const ValueId id = second.inputs[0];
  const Value& between = graph.values[id];
  const int producer = rewriter.Producer(id);
  if (producer < 0 || between.role != Role::kTemporary || between.whole != kAbsent ||
      rewriter.Consumers(id).size() != 1 ||
      graph.nodes[producer].stage.backward != second.stage.backward) {
    return;
  }
  for (const TeamProductKind kind : kTeamProductKinds) {
    std::optional<Node> fused = Joined(kind, graph.nodes[producer], second);
    if (!fused) continue;
    // A plain collective may pad or drop columns, and the fused one cannot.
    const OutputTypes types = graph.Infer(*fused);
    if (!types.ok() || types->front() != graph.values[second.outputs[0]].type ||
        !rewriter.Wants(*fused)) {
      continue;
    }
    fused->stage = second.stage;
    rewriter.Erase(producer);
    rewriter.Replace(index, *std::move(fused));
    return;
  }
}

}  // namespace

Node PlainCollective(TeamProductKind kind, ValueId x, ValueId y, const Team& team) {
  Node node = CollectiveNode(PlainCollectiveOf(kind), {x}, {y}, team.size, team.stride);
  if (kind != kAllReduce) node.attributes["axis"] = int64_t{1};
  return node;
}

Status AppendUnfusedProduct(Graph& graph, TeamProductKind kind, ValueIds operands, ValueId y,
                            Attributes attributes, const Team& team) {
  operands.resize(3, kAbsent);
  const ValueId between = graph.Add({});
  Node collective = PlainCollective(kind, between, y, team);
  if (IsReduction(kind)) std::swap(collective.inputs[1], operands[2]);
  MOE_ASSIGN_OR_RETURN(Node linear,
                       MakeNode("linear", std::move(operands), {between}, std::move(attributes)));
  if (kind == kGatherInput) {
    std::swap(linear.inputs[0], collective.inputs[0]);
    std::swap(linear.outputs, collective.outputs);
    graph.nodes.insert(graph.nodes.end(), {collective, linear});
  } else {
    graph.nodes.insert(graph.nodes.end(), {linear, collective});
  }
  return OkStatus();
}

void FuseTeamProducts(Graph& graph, const FusionFilter& filter) {
  Rewriter::Run(graph, filter, [&](Rewriter& rewriter) {
    for (int index = 0; index < graph.nodes.size(); ++index) JoinWithProducer(rewriter, index);
  });
}

}  // namespace moe
