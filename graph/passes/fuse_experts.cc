#include "graph/passes/fuse.h"

namespace moe {
namespace {

// route -> ep_prepare -> ep_dispatch -> grouped_gemm -> swiglu -> grouped_gemm -> ep_combine
std::optional<Node> RoutedExperts(Match& match) {
  const Node& combine = match.last();
  const Node* route = match.Take(combine.inputs[1], "route");
  const Node* prepare = match.Take(combine.inputs[2], "ep_prepare");
  const Node* down = match.Take(combine.inputs[0], "grouped_gemm");
  const Node* swiglu = down ? match.Take(down->inputs[0], "swiglu") : nullptr;
  const Node* up = swiglu ? match.Take(swiglu->inputs[0], "grouped_gemm") : nullptr;
  const Node* dispatch = up ? match.Take(up->inputs[0], "ep_dispatch") : nullptr;
  if (!route || !prepare || !dispatch || prepare->inputs[0] != route->outputs[0]) return {};
  const ValueId offsets = prepare->outputs[0];
  if (dispatch->inputs[1] != offsets || up->inputs[2] != offsets || down->inputs[2] != offsets)
    return {};

  std::vector inputs = {dispatch->inputs[0], up->inputs[1], down->inputs[1]};
  inputs.insert(inputs.end(), route->inputs.begin(), route->inputs.end());
  return Fused("routed_experts", std::move(inputs),
               {route->outputs[0], route->outputs[1], combine.outputs[0]}, route->attributes);
}

// grouped_gemm -> swiglu
std::optional<Node> GroupedSwiglu(Match& match) {
  const Node* product = match.Take(match.last().inputs[0], "grouped_gemm");
  if (!product) return {};
  return Fused("grouped_swiglu", product->inputs, match.last().outputs);
}

// The same, when something else needs the product too.
std::optional<Node> KeepingSwiglu(Match& match) {
  const Node* product = match.Take(match.last().inputs[0], "grouped_gemm");
  if (!product) return {};
  return Fused("keeping_swiglu", product->inputs, {match.last().outputs[0], product->outputs[0]});
}

// Either of them, with the ep_dispatch before it.
template <auto kProduct>
std::optional<Node> Gathered(Match& match) {
  std::optional<Node> fused = kProduct(match);
  const Node* dispatch = fused ? match.Take(fused->inputs[0], "ep_dispatch") : nullptr;
  if (!dispatch || dispatch->inputs[1] != fused->inputs[2]) return {};
  fused->inputs[0] = dispatch->inputs[0];
  fused->inputs[3] = dispatch->inputs[2];
  return fused;
}

}  // namespace

void FuseExperts(Graph& graph, const FusionFilter& filter) {
  // Where patterns overlap, the larger comes first.
  Rewrite(graph, "ep_combine", RoutedExperts, filter);
  Rewrite(graph, "swiglu", Gathered<GroupedSwiglu>, filter);
  Rewrite(graph, "swiglu", GroupedSwiglu, filter);
  Rewrite(graph, "swiglu", Gathered<KeepingSwiglu>, filter);
  Rewrite(graph, "swiglu", KeepingSwiglu, filter);
}

}  // namespace moe
