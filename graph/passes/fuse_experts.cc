#include <algorithm>

#include "graph/passes/fuse.h"
#include "ops/defs/glu.h"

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

  ValueIds inputs = {dispatch->inputs[0], up->inputs[1], down->inputs[1]};
  inputs.insert(inputs.end(), route->inputs.begin(), route->inputs.end());
  inputs.insert(inputs.end(), {up->inputs[3], down->inputs[3]});
  Attributes attributes = route->attributes;
  attributes.insert(swiglu->attributes);
  return Fused("routed_experts", std::move(inputs),
               {route->outputs[0], route->outputs[1], combine.outputs[0]}, std::move(attributes));
}

// The operands of a grouped_gemm, as a product that could gather has them.
ValueIds WithoutSources(const Node& product) {
  const ValueIds& in = product.inputs;
  return {in[0], in[1], in[2], kAbsent, in[3]};
}

// grouped_gemm -> swiglu
std::optional<Node> GroupedSwiglu(Match& match) {
  const Node* product = match.Take(match.last().inputs[0], "grouped_gemm");
  if (!product) return {};
  return Fused("grouped_swiglu", WithoutSources(*product), match.last().outputs,
               match.last().attributes);
}

// The same, when something else needs the product too.
std::optional<Node> KeepingSwiglu(Match& match) {
  const Node* product = match.Take(match.last().inputs[0], "grouped_gemm");
  if (!product) return {};
  return Fused("keeping_swiglu", WithoutSources(*product),
               {match.last().outputs[0], product->outputs[0]}, match.last().attributes);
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

// grouped_input_grad -> routed_swiglu_grad
std::optional<Node> GroupedSwigluGrad(Match& match) {
  const ValueIds& middle = match.last().inputs;
  const Node* product = match.Take(middle[0], "grouped_input_grad");
  if (!product || product->inputs[2] != middle[3] || !GluOf(match.last().attributes).plain())
    return {};
  return Fused(
      "grouped_swiglu_grad",
      {product->inputs[0], product->inputs[1], middle[3], kAbsent, middle[1], middle[2], middle[5]},
      match.last().outputs);
}

// The operand by which a product gathers.
constexpr int kSourcesOperand = 3;

// grouped_weight_grad or scaled_weight_grad -> accumulate. The carry is the last operand of both.
// Unlike a pattern this keeps the occupancy of the first node.
void CarryWeightGradients(Rewriter& rewriter) {
  const Graph& graph = rewriter.graph();
  for (const int index : rewriter.NodesOf({"accumulate"})) {
    const Node& sum = graph.nodes[index];
    for (const int side : {1, 0}) {
      const ValueId part = sum.inputs[side], carry = sum.inputs[1 - side];
      if (graph.values[part].role != Role::kTemporary || part == carry ||
          rewriter.Consumers(part).size() != 1) {
        continue;
      }
      Node fused = graph.nodes[rewriter.Producer(part)];
      const bool carries = fused.Is("grouped_weight_grad") || fused.Is("scaled_weight_grad");
      if (!carries || fused.inputs.back() != kAbsent || fused.stage.index != sum.stage.index) {
        continue;
      }
      fused.inputs.back() = carry;
      fused.outputs = sum.outputs;
      if (!rewriter.Wants(fused)) continue;
      rewriter.Erase(rewriter.Producer(part));
      rewriter.Replace(index, std::move(fused));
      break;
    }
  }
}

// `reader`, fetching for itself the rows that it has from `gather`, if it can.
std::optional<Node> Gathering(Node reader, const Node& gather) {
  const bool of_weights = reader.Is("grouped_weight_grad");
  if (!of_weights && !reader.Is("grouped_swiglu_grad") && !reader.Is("grouped_swiglu") &&
      !reader.Is("keeping_swiglu")) {
    return {};
  }
  ValueIds& inputs = reader.inputs;
  const ValueId rows = gather.outputs[0];
  const int operand = of_weights && inputs[1] == rows ? 1 : 0;
  if (inputs[operand] != rows || std::ranges::count(inputs, rows) != 1 ||
      inputs[2] != gather.inputs[1] || inputs[kSourcesOperand] != kAbsent ||
      reader.stage.backward != gather.stage.backward) {
    return {};
  }
  inputs[operand] = gather.inputs[0];
  inputs[kSourcesOperand] = gather.inputs[2];
  if (of_weights) reader.attributes["gathers_dy"] = operand == 0;
  return reader;
}

// A gather goes into all of its readers or into none: while one needs its rows, the others read
// them more quickly than they would gather.
void GatherInLoads(Rewriter& rewriter) {
  const Graph& graph = rewriter.graph();
  for (const int index : rewriter.NodesOf({"ep_dispatch", "ep_combine_grad"})) {
    const Node& gather = graph.nodes[index];
    if (graph.values[gather.outputs[0]].role != Role::kTemporary) continue;
    const NodeList readers = rewriter.Consumers(gather.outputs[0]);
    std::vector<Node> fused;
    for (const int reader : readers) {
      std::optional<Node> node = Gathering(graph.nodes[reader], gather);
      if (node && rewriter.Wants(*node)) fused.push_back(*std::move(node));
    }
    if (readers.empty() || fused.size() < readers.size()) continue;
    for (size_t i = 0; i < readers.size(); ++i) rewriter.Replace(readers[i], std::move(fused[i]));
    rewriter.Erase(index);
  }
}

}  // namespace

void FuseExperts(Rewriter& rewriter) {
  // Where patterns overlap, the larger comes first.
  rewriter.Apply("ep_combine", RoutedExperts);
  rewriter.Apply("swiglu", Gathered<GroupedSwiglu>);
  rewriter.Apply("swiglu", GroupedSwiglu);
  rewriter.Apply("swiglu", Gathered<KeepingSwiglu>);
  rewriter.Apply("swiglu", KeepingSwiglu);
  rewriter.Apply("routed_swiglu_grad", GroupedSwigluGrad);
  CarryWeightGradients(rewriter);
  GatherInLoads(rewriter);
}

}  // namespace moe
