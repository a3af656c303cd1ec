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
ValueId SentIdsOf(const Graph& graph, const Uses& uses, const Node& product) {
  const int sort = uses.producer[product.inputs[kSources]];
  if (sort < 0 || !graph.nodes[sort].Is("ep_prepare")) return kAbsent;
  const int exchange = uses.producer[graph.nodes[sort].inputs[0]];
  if (exchange < 0 || !IsExchange(graph.nodes[exchange], "ep_prepare")) return kAbsent;
  return graph.nodes[exchange].inputs[kSentIds];
}

// `erased` has a flag for each node. Returns whether any was set.
bool Erase(Graph& graph, const std::vector<bool>& erased) {
  const Node* first = graph.nodes.data();
  return std::erase_if(graph.nodes, [&](const Node& node) { return erased[&node - first]; }) > 0;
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

Arrivals::Arrivals(const Graph& graph) {
  received_.fill(std::vector<bool>(graph.values.size()));
  for (const Node& node : graph.nodes) {
    if (IsExchange(node, "ep_dispatch") || IsExchange(node, "ep_combine_grad"))
      received_[node.stage.backward ? 1 : 0][node.outputs[0]] = true;
  }
}

bool Arrivals::GatheredBy(const Node& node) const {
  const std::vector<bool>& received = received_[node.stage.backward ? 1 : 0];
  return (node.Is("grouped_swiglu") || node.Is("keeping_swiglu") ||
          node.Is("grouped_swiglu_grad")) &&
         node.inputs[kSources] != kAbsent && node.inputs[0] < std::ssize(received) &&
         received[node.inputs[0]];
}

void GatherOverflow(Graph& graph, const FusionFilter& can_follow) {
  if (!HasNode(graph, "restore_rows")) return;
  const Uses uses(graph);
  for (Node& product : graph.nodes) {
    if (!product.Is("grouped_gemm") || product.occupancy > 0) continue;
    const Node& gather = graph.nodes[uses.producer[product.inputs[0]]];
    if (!gather.Is("ep_dispatch")) continue;
    // Only a product with SwiGLU gathers. Nothing reads its activations.
    Value activations{.type = graph.values[product.outputs[0]].type};
    activations.type.dims[1] /= 2;
    const auto& in = product.inputs;
    std::optional<Node> gathering =
        Fused("keeping_swiglu", {gather.inputs[0], in[1], in[kOffsets], gather.inputs[2], in[3]},
              {graph.Add(std::move(activations)), product.outputs[0]});
    if (!gathering) continue;
    gathering->occupancy = product.occupancy;
    gathering->chunk = product.chunk;
    gathering->stage = product.stage;
    if (can_follow(*gathering)) product = *std::move(gathering);
  }
}

bool GateDispatches(Graph& graph, const FusionFilter& can_follow) {
  const Arrivals arrivals(graph);
  const Uses uses(graph);
  std::vector<bool> taken_in(graph.nodes.size());
  bool any = false;
  for (Node& product : graph.nodes) {
    if (!arrivals.GatheredBy(product)) continue;
    Node& dispatch = graph.nodes[uses.producer[product.inputs[0]]];
    const ValueId ids = SentIdsOf(graph, uses, product);
    if (dispatch.gate != kAbsent || ids == kAbsent || !can_follow(product)) continue;
    const ValueId blocks = dispatch.inputs[kFirstPayload];
    const Node& scatter = graph.nodes[uses.producer[blocks]];
    if (!scatter.Is("scatter_rows")) continue;
    taken_in[uses.producer[blocks]] = uses.consumers[blocks].size() == 1;
    dispatch.label = dispatch.op->name;
    dispatch.op = FindCollective("gated_dispatch");
    dispatch.inputs[kFirstPayload] = scatter.inputs[0];
    dispatch.inputs.insert(dispatch.inputs.end(), {ids, scatter.inputs[1]});
    dispatch.attributes["experts"] = graph.values[product.inputs[kOffsets]].type.dims[0] - 1;
    dispatch.gate = product.gate = graph.Add({.type = {DType::kI32, {1}}});
    any = true;
  }
  Erase(graph, taken_in);
  return any;
}

bool CarryPreparations(Graph& graph) {
  const Uses uses(graph);
  std::vector<bool> carried(graph.nodes.size());
  for (int index = 0, last = -1; index < graph.nodes.size(); ++index) {
    const Node& next = graph.nodes[index];
    if (!next.op->collective) continue;
    const int before = std::exchange(last, index);
    if (before < 0 || !IsExchange(next, "ep_prepare")) continue;
    Node& dispatch = graph.nodes[before];
    if (dispatch.gate == kAbsent || dispatch.stage.index != next.stage.index ||
        uses.producer[next.inputs[kSentIds]] > before) {
      continue;
    }
    dispatch.op = FindCollective("carrying_dispatch");
    dispatch.inputs.insert(dispatch.inputs.begin() + kFirstPayload + 1,
                           next.inputs.begin() + kFirstPayload, next.inputs.end());
    dispatch.outputs.insert(dispatch.outputs.end(), next.outputs.begin(), next.outputs.end());
    carried[index] = true;
  }
  return Erase(graph, carried);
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
