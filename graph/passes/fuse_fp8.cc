#include <algorithm>

#include "graph/passes/fp8.h"
#include "ops/defs/glu.h"

namespace moe {
namespace {

// Whether a node is quantise_rows to E4M3, of rows where they lie and with scales of their own.
bool IsBlockQuantiser(const Node* node) {
  return node != nullptr && node->Is("quantise_rows") && node->inputs[2] == kAbsent &&
         node->inputs[3] == kAbsent && node->attributes.String("format") == "e4m3";
}

// The node of `op` that wrote both `codes` and `scales`, or null.
const Node* TakeBoth(Match& match, ValueId codes, ValueId scales, std::string_view op) {
  const Node* node = match.Take(codes, op);
  return node != nullptr && node->outputs == ValueIds{codes, scales} ? node : nullptr;
}

// The scaled_gemm of scaled_gemm -> swiglu -> `quantise`, or null.
const Node* TakeGatedProduct(Match& match, const Node* quantise) {
  const Node* swiglu =
      IsBlockQuantiser(quantise) ? match.Take(quantise->inputs[0], "swiglu") : nullptr;
  if (swiglu == nullptr || !GluOf(swiglu->attributes).plain()) return nullptr;
  const Node* product = match.Take(swiglu->inputs[0], "scaled_gemm");
  return product != nullptr && product->inputs[2] == quantise->inputs[1] ? product : nullptr;
}

// The scaled_dispatch whose rows a scaled_gemm reads, or null.
const Node* TakeScaledGather(Match& match, const Node* product) {
  if (product == nullptr) return nullptr;
  const Node* gather = TakeBoth(match, product->inputs[0], product->inputs[3], "scaled_dispatch");
  return gather != nullptr && gather->inputs[2] == product->inputs[2] ? gather : nullptr;
}

// The whole layer from its router's logits on, with both of its quantisers.
std::optional<Node> ScaledRoutedExperts(Match& match) {
  const Node& combine = match.last();
  const Node* route = match.Take(combine.inputs[1], "route");
  const Node* prepare = match.Take(combine.inputs[2], "ep_prepare");
  const Node* down = match.Take(combine.inputs[0], "scaled_gemm");
  if (!route || !prepare || !down || prepare->inputs[0] != route->outputs[0]) return {};
  const Node* up =
      TakeGatedProduct(match, TakeBoth(match, down->inputs[0], down->inputs[3], "quantise_rows"));
  const Node* gather = TakeScaledGather(match, up);
  if (!gather || up->inputs[2] != prepare->outputs[0] || down->inputs[2] != up->inputs[2])
    return {};
  const Node* tokens = TakeBoth(match, gather->inputs[0], gather->inputs[1], "quantise_rows");
  if (!IsBlockQuantiser(tokens)) return {};

  ValueIds inputs = {tokens->inputs[0], up->inputs[1], down->inputs[1]};
  inputs.insert(inputs.end(), route->inputs.begin(), route->inputs.end());
  inputs.insert(inputs.end(), {up->inputs[4], down->inputs[4]});
  return Fused("scaled_routed_experts", std::move(inputs),
               {route->outputs[0], route->outputs[1], combine.outputs[0]}, route->attributes);
}

// [scaled_dispatch ->] scaled_gemm -> swiglu -> quantise_rows
template <bool kGathers>
std::optional<Node> ScaledSwiglu(Match& match) {
  const Node* product = TakeGatedProduct(match, &match.last());
  const Node* gather = kGathers ? TakeScaledGather(match, product) : nullptr;
  if (!product || (kGathers && !gather)) return {};
  const ValueIds& in = product->inputs;
  return Fused("scaled_swiglu",
               gather ? ValueIds{gather->inputs[0], in[1], in[2], gather->inputs[3],
                                 gather->inputs[1], in[4]}
                      : ValueIds{in[0], in[1], in[2], kAbsent, in[3], in[4]},
               match.last().outputs);
}

// route, and the last quantise_rows before it, if that is of all the tokens.
std::optional<Node> RouteQuantise(Match& match) {
  const Node& route = match.last();
  const std::vector<Node>& nodes = match.graph().nodes;
  const auto quantise = std::find_if(nodes.rend() - match.nodes().front(), nodes.rend(),
                                     [](const Node& node) { return node.Is("quantise_rows"); });
  if (quantise == nodes.rend() || !IsBlockQuantiser(&*quantise) || quantise->inputs[1] != kAbsent ||
      !match.Take(quantise->outputs[0], "quantise_rows")) {
    return {};
  }
  ValueIds inputs = route.inputs;
  inputs.push_back(quantise->inputs[0]);
  return Fused("route_quantise", std::move(inputs),
               {route.outputs[0], route.outputs[1], quantise->outputs[0], quantise->outputs[1]},
               route.attributes);
}

}  // namespace

void FuseFp8(Rewriter& rewriter) {
  if (rewriter.NodesOf({"quantise_rows"}).empty()) return;
  // Where patterns overlap, the larger comes first.
  rewriter.Apply("ep_combine", ScaledRoutedExperts);
  rewriter.Apply("quantise_rows", ScaledSwiglu<true>);
  rewriter.Apply("quantise_rows", ScaledSwiglu<false>);
  rewriter.Apply("route", RouteQuantise);
}

}  // namespace moe
