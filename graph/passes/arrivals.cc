#include "graph/passes/arrivals.h"

#include <algorithm>
#include <unordered_map>

#include "ops/defs/collectives.h"

namespace moe {
namespace {

// Operands of the products that gather, and of the collective ep_prepare.
constexpr int kOffsets = 2;
constexpr int kSources = 3;
constexpr int kSentIds = kFirstPayload + 1;

bool IsExchange(const Node& node, std::string_view op) {
  return node.op->collective && node.op->name == op;
}

// The chance that a token has an expert on a given rank.
double ShareAddressed(const Graph& graph, const Node& pick) {
  const int64_t top_k = graph.values[pick.inputs[0]].type.dims[1];
  const int64_t experts = graph.values[pick.inputs[2]].type.dims[0];
  const auto there = static_cast<double>(pick.attributes.Int("per_rank"));
  double missed = 1;
  for (int64_t k = 0; k < top_k; ++k) missed *= std::max(0.0, 1 - there / (experts - k));
  return 1 - missed;
}

// The ids by which the senders can tell which of their rows `product` needs first.
ValueId SentIdsOf(const Graph& graph, const FlatUses& uses, const Node& product) {
  const int sort = uses.producer(product.inputs[kOffsets]);
  if (sort < 0 || !graph.nodes[sort].Is("ep_prepare")) return kAbsent;
  const int exchange = uses.producer(graph.nodes[sort].inputs[0]);
  if (exchange < 0 || !IsExchange(graph.nodes[exchange], "ep_prepare")) return kAbsent;
  return graph.nodes[exchange].inputs[kSentIds];
}

}  // namespace

void ExpectRowsInUse(Graph& graph) {
  std::unordered_map<ValueId, double> shares;  // By the counts sent.
  for (Node& node : graph.nodes) {
    if (node.Is("pick_ranks")) shares[node.outputs[0]] = ShareAddressed(graph, node);
    if (!node.op->collective || node.inputs.size() <= kFirstPayload) continue;
    for (const ValueId counts : std::span(node.inputs).first(kFirstPayload)) {
      if (const auto found = shares.find(counts); found != shares.end())
        node.occupancy = found->second;
    }
  }
}

Arrivals::Arrivals(const Graph& graph) : dispatched_(graph.values.size()) {
  for (const Node& node : graph.nodes) {
    if (IsExchange(node, "ep_dispatch") && !node.stage.backward)
      dispatched_[node.outputs[0]] = true;
  }
}

bool Arrivals::GatheredBy(const Node& node) const {
  return (node.Is("grouped_swiglu") || node.Is("keeping_swiglu")) && !node.stage.backward &&
         node.inputs[kSources] != kAbsent && node.inputs[0] < std::ssize(dispatched_) &&
         dispatched_[node.inputs[0]];
}

bool GateDispatches(Graph& graph, const FusionFilter& can_follow) {
  const Arrivals arrivals(graph);
  const FlatUses uses(graph);
  bool any = false;
  for (Node& product : graph.nodes) {
    if (!arrivals.GatheredBy(product)) continue;
    Node& dispatch = graph.nodes[uses.producer(product.inputs[0])];
    const ValueId ids = SentIdsOf(graph, uses, product);
    if (dispatch.gate != kAbsent || ids == kAbsent || !can_follow(product)) continue;
    dispatch.label = dispatch.op->name;
    dispatch.op = FindCollective("gated_dispatch");
    dispatch.inputs.push_back(ids);
    dispatch.attributes["experts"] = graph.values[product.inputs[kOffsets]].type.dims[0] - 1;
    dispatch.gate = product.gate = graph.Add({.type = {DType::kI32, {1}}});
    any = true;
  }
  return any;
}

Node ShutGateOf(const Node& dispatch) {
  return {.op = FindCollective("shut_gate"),
          .outputs = {dispatch.gate},
          .attributes = AttributesOf(TeamOf(dispatch.attributes)),
          .stream = StreamKind::kCollective,
          .chunk = dispatch.chunk,
          .stage = dispatch.stage};
}

}  // namespace moe
