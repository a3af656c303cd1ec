#include "graph/passes/recompute.h"

#include <algorithm>
#include <cmath>

#include "graph/builder.h"
#include "graph/passes/repeater.h"

namespace moe {
namespace {

// Adds a keep_rows for each forward product that backward reads, and returns its result by the
// product's. It follows the product's other readers, so that it keeps none from being fused.
StatusOr<std::map<ValueId, ValueId>> AddKeptRows(Graph& graph) {
  const Uses uses(graph);
  const std::vector<Node> nodes = graph.TakeNodes();
  std::map<ValueId, ValueId> kept;
  for (int index = 0; index < nodes.size(); ++index) {
    const Node& node = graph.nodes.emplace_back(nodes[index]);
    if (!node.Is("swiglu") || node.stage.backward) continue;
    const ValueId product = node.inputs[0];
    const int producer = uses.producer[product];
    if (producer < 0 || !nodes[producer].Is("grouped_gemm") ||
        !nodes[uses.consumers[product].back()].stage.backward) {
      continue;
    }
    const Node& gemm = nodes[producer];
    const int64_t room = graph.values[product].type.dims[0];
    const auto rows = static_cast<int64_t>(std::ceil(kKeptCapacity * room * gemm.occupancy));
    MOE_ASSIGN_OR_RETURN(const ValueIds results,
                         AppendNode(graph, "keep_rows", {product, gemm.inputs[2]},
                                    {{"rows", std::min(rows, room)}}));
    graph.nodes.back().stage = gemm.stage;
    graph.nodes.back().occupancy = gemm.occupancy;
    kept[product] = results[0];
  }
  return kept;
}

}  // namespace

void RecomputeStages(Graph& graph) {
  int last_stage = 0;
  for (const Node& node : graph.nodes) {
    if (!node.stage.backward) last_stage = node.stage.index;
  }
  const Uses uses(graph);
  Repeater repeater(graph);
  repeater.Run([&](const Node& producer, ValueId value) {
    const TensorType& type = graph.values[value].type;
    const bool leaves_stage = std::ranges::any_of(uses.consumers[value], [&](int reader) {
      const Stage& stage = repeater.node(reader).stage;
      return !stage.backward && stage.index != producer.stage.index;
    });
    // Backward begins with the last stage, so nothing would be gained there.
    const bool kept = leaves_stage || producer.stage.index == last_stage || producer.Is("route") ||
                      !IsFloat(type.dtype) || type.symbol == Symbol::kNone;
    return kept ? value : repeater.Repeat(producer, value);
  });
}

void KeepReceivedTokens(Graph& graph) {
  Repeater repeater(graph);
  repeater.Run([&](const Node& producer, ValueId value) {
    const bool repeated = producer.Is("grouped_gemm") || producer.Is("ep_dispatch");
    return repeated ? repeater.Repeat(producer, value) : value;
  });
}

Status KeepProducts(Graph& graph) {
  using Kept = std::map<ValueId, ValueId>;
  MOE_ASSIGN_OR_RETURN(const Kept kept, AddKeptRows(graph));
  Repeater repeater(graph);
  const auto append = [&](std::string_view op, ValueIds inputs, ValueId like, double occupancy,
                          Attributes attributes = {}) {
    const Node node{.op = FindOp(op),
                    .inputs = std::move(inputs),
                    .attributes = std::move(attributes),
                    .occupancy = occupancy};
    return repeater.Append(node, {graph.values[like].type}).front();
  };
  repeater.Run([&](const Node& producer, ValueId value) {
    // Both the exchange and the gather after it are named ep_dispatch.
    if (producer.op->name == "ep_dispatch" || producer.Is("scatter_rows")) {
      return repeater.Repeat(producer, value);
    }
    const auto found = kept.find(value);
    if (found == kept.end()) return value;
    const ValueId offsets = producer.inputs[2];
    const ValueId rows = repeater.StandIn(producer.inputs[0]);
    const ValueId later = append("later_offsets", {found->second, offsets}, offsets, 1);
    const ValueId again =
        append("grouped_gemm", {rows, producer.inputs[1], later, producer.inputs[3]}, value,
               /*occupancy=*/0, producer.attributes);
    return append("restore_rows", {found->second, offsets, again}, value, producer.occupancy);
  });
  return OkStatus();
}

}  // namespace moe
