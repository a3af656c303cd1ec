#include "graph/passes/fuse.h"

#include "graph/passes/fp8.h"
#include "graph/passes/packed.h"
#include "ops/defs/rotation.h"

namespace moe {
namespace {

// add -> rms_norm
std::optional<Node> AddRmsNorm(Match& match) {
  const Node& norm = match.last();
  const Node* add = match.Take(norm.inputs[0], "add");
  if (!add) return {};
  return Fused(
      "add_rms_norm", {add->inputs[0], add->inputs[1], norm.inputs[1]},
      {add->outputs[0], norm.outputs[0]},
      {{"scale", add->attributes.Float("scale")}, {"epsilon", norm.attributes.Float("epsilon")}});
}

// add_rms_norm -> linear
std::optional<Node> NormedLinear(Match& match) {
  const Node& linear = match.last();
  const Node* norm = match.Take(linear.inputs[0], "add_rms_norm");
  if (!norm || norm->outputs[1] != linear.inputs[0]) return {};
  Attributes attributes = linear.attributes;
  attributes["branch_scale"] = norm->attributes.Float("scale");
  attributes["epsilon"] = norm->attributes.Float("epsilon");
  return Fused(
      "normed_linear",
      {norm->inputs[0], norm->inputs[1], norm->inputs[2], linear.inputs[1], linear.inputs[2]},
      {norm->outputs[0], norm->outputs[1], linear.outputs[0]}, std::move(attributes));
}

// The way of q, k or v from the projection: slice -> rms_norm -> clamp -> rope.
struct HeadPath {
  HeadPath(Match& match, ValueId value) {
    for (auto [step, op] : {std::pair(&rope, "rope"), std::pair(&clamp, "clamp"),
                            std::pair(&norm, "rms_norm"), std::pair(&slice, "slice")}) {
      *step = match.Take(value, op);
      if (*step != nullptr) value = (*step)->inputs[0];
    }
  }

  int64_t begin() const { return slice->attributes.Int("begin"); }
  int64_t end() const { return slice->attributes.Int("end"); }
  double limit() const { return clamp ? clamp->attributes.Float("limit") : 0; }
  double epsilon() const { return norm ? norm->attributes.Float("epsilon") : 0; }
  ValueId weight() const { return norm ? norm->inputs[1] : kAbsent; }

  const Node* rope = nullptr;
  const Node* clamp = nullptr;
  const Node* norm = nullptr;
  const Node* slice = nullptr;
};

// The three paths, ending in cache_write and in the query of the paged_attention right after it.
std::optional<Node> AttentionInputs(Match& match) {
  const Node& write = match.last();
  const Node& attention = match.graph().nodes[match.nodes().front() + 1];
  const HeadPath q(match, attention.inputs[0]);
  const HeadPath k(match, write.inputs[0]);
  const HeadPath v(match, write.inputs[1]);
  if (!q.slice || !k.slice || !v.slice || !q.rope || !k.rope || v.rope || v.norm) return {};

  const ValueId qkv = q.slice->inputs[0];
  const ValueId positions = write.inputs[2];
  const bool side_by_side = k.slice->inputs[0] == qkv && v.slice->inputs[0] == qkv &&
                            q.begin() == 0 && k.begin() == q.end() && v.begin() == k.end();
  const bool one_rotation = q.rope->inputs[1] == positions && k.rope->inputs[1] == positions &&
                            q.rope->inputs[2] == k.rope->inputs[2] &&
                            q.rope->attributes == k.rope->attributes;
  const bool one_setting =
      q.epsilon() == k.epsilon() && q.limit() == k.limit() && q.limit() == v.limit();
  if (!side_by_side || !one_rotation || !one_setting) return {};
  const std::vector<Value>& values = match.graph().values;
  for (const ValueId weight : {q.rope->inputs[2], q.weight(), k.weight()}) {
    if (weight != kAbsent && values[weight].role != Role::kParameter) return {};
  }
  const RopeShape shape = RopeShapeOf(q.rope->attributes, values[q.rope->inputs[2]].type.dims[0]);
  if (shape.begin != 0 || shape.interleaved ||
      shape.head_size != values[write.inputs[5]].type.dims[4])
    return {};

  return Fused("attention_inputs",
               {qkv, positions, write.inputs[3], write.inputs[4], write.inputs[5],
                q.rope->inputs[2], q.weight(), k.weight()},
               q.rope->outputs,
               {{"epsilon", q.epsilon()},
                {"limit", q.limit()},
                {"rope_scale", q.rope->attributes.Float("scale")}});
}

}  // namespace

void Fuse(Graph& graph, const FusionFilter& filter) {
  Rewriter::Run(graph, filter, [](Rewriter& rewriter) {
    FuseExperts(rewriter);
    FuseFp8(rewriter);
    FusePacked(rewriter);
    KeepLogSums(rewriter);
    rewriter.Apply("cache_write", AttentionInputs);
    FuseGradients(rewriter);
    rewriter.Apply("rms_norm", AddRmsNorm);
    rewriter.Apply("linear", NormedLinear);
  });
}

}  // namespace moe
