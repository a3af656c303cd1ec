#include "graph/passes/packed.h"

#include "graph/passes/fp8.h"
#include "ops/defs/packed/ops.h"

namespace moe {
namespace {

// Operands of packed_gemm.
enum { kRows, kCodes, kOffsets, kScales, kBias };

// The ep_dispatch whose rows `product` reads, or null.
const Node* TakeGather(Match& match, const Node* product) {
  const Node* gather = product ? match.Take(product->inputs[kRows], "ep_dispatch") : nullptr;
  return gather != nullptr && gather->inputs[1] == product->inputs[kOffsets] ? gather : nullptr;
}

Attributes Joined(Attributes attributes, const Attributes& more) {
  attributes.insert(more);
  return attributes;
}

// route -> ep_prepare -> ep_dispatch -> packed_gemm -> swiglu -> packed_gemm -> ep_combine
std::optional<Node> PackedRoutedExperts(Match& match) {
  const Node& combine = match.last();
  const Node* route = match.Take(combine.inputs[1], "route");
  const Node* prepare = match.Take(combine.inputs[2], "ep_prepare");
  const Node* down = match.Take(combine.inputs[0], "packed_gemm");
  const Node* swiglu = down ? match.Take(down->inputs[kRows], "swiglu") : nullptr;
  const Node* up = swiglu ? match.Take(swiglu->inputs[0], "packed_gemm") : nullptr;
  const Node* gather = TakeGather(match, up);
  if (!route || !prepare || !gather || prepare->inputs[0] != route->outputs[0]) return {};
  if (up->inputs[kOffsets] != prepare->outputs[0] ||
      down->inputs[kOffsets] != prepare->outputs[0] || up->attributes != down->attributes) {
    return {};
  }

  ValueIds inputs = {gather->inputs[0], up->inputs[kCodes], down->inputs[kCodes]};
  inputs.insert(inputs.end(), route->inputs.begin(), route->inputs.end());
  inputs.insert(inputs.end(), {up->inputs[kScales], down->inputs[kScales], up->inputs[kBias],
                               down->inputs[kBias]});
  return Fused("packed_routed_experts", std::move(inputs),
               {route->outputs[0], route->outputs[1], combine.outputs[0]},
               Joined(Joined(route->attributes, swiglu->attributes), up->attributes));
}

// [ep_dispatch ->] packed_gemm -> swiglu
template <bool kGathers>
std::optional<Node> PackedSwiglu(Match& match) {
  const Node* product = match.Take(match.last().inputs[0], "packed_gemm");
  const Node* gather = kGathers ? TakeGather(match, product) : nullptr;
  if (!product || (kGathers && !gather)) return {};
  const ValueIds& in = product->inputs;
  return Fused("packed_swiglu",
               {gather ? gather->inputs[0] : in[kRows], in[kCodes], in[kOffsets],
                gather ? gather->inputs[2] : kAbsent, in[kScales], in[kBias]},
               match.last().outputs, Joined(match.last().attributes, product->attributes));
}

}  // namespace

Status MakePacked(Graph& graph, ValueId weights, Packing packing) {
  Value& value = graph.values[weights];
  MOE_RETURN_IF_ERROR(Within(value.name, defs::RequirePackable(packing, value.type.dims)));
  const defs::PackedTypes types = defs::PackedTypesOf(packing, value.type.dims);
  value.type = types.codes;
  const ValueId scales = graph.Add({ScalesName(value), Role::kParameter, types.scales});
  for (Node& node : graph.nodes) {
    if (!node.Is("grouped_gemm") || node.inputs[kCodes] != weights) continue;
    node.op = FindOp("packed_gemm");
    node.inputs.insert(node.inputs.begin() + kScales, scales);
    node.attributes = {{"scheme", std::string(NameOf(packing))}};
  }
  return OkStatus();
}

void FusePacked(Rewriter& rewriter) {
  if (rewriter.NodesOf({"packed_gemm"}).empty()) return;
  // Where patterns overlap, the larger comes first.
  rewriter.Apply("ep_combine", PackedRoutedExperts);
  rewriter.Apply("swiglu", PackedSwiglu<true>);
  rewriter.Apply("swiglu", PackedSwiglu<false>);
}

}  // namespace moe
