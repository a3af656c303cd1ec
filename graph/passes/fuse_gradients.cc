// The fusions of a training step that concern neither attention itself nor the experts. Their
// nodes are often siblings, with no last one that leads to all the others, so these patterns look
// forward as well as back.

#include <algorithm>

#include "graph/passes/fuse.h"

namespace moe {
namespace {

bool Has(const ValueIds& values, ValueId id) {
  return std::ranges::find(values, id) != values.end();
}

// Adds the first `op` of the match's pass that reads `value` and `fits`, and returns it; otherwise
// null.
template <typename Fits>
const Node* TakeIf(Match& match, ValueId value, std::string_view op, Fits fits) {
  for (const int reader : match.rewriter().Consumers(value)) {
    const Node& node = match.graph().nodes[reader];
    if (node.Is(op) && fits(node) && match.Take(node.outputs[0], op)) return &node;
  }
  return nullptr;
}

const Node* TakeReader(Match& match, ValueId value, std::string_view op) {
  return TakeIf(match, value, op, [&](const Node& node) { return Has(node.inputs, value); });
}

// The `op` of either pass that writes `value`, which stays where it is; otherwise null.
const Node* WriterOf(const Match& match, ValueId value, std::string_view op) {
  const int index = match.rewriter().Producer(value);
  return index >= 0 && match.graph().nodes[index].Is(op) ? &match.graph().nodes[index] : nullptr;
}

// What `add` adds to `value`, if it is a plain sum of that and something else.
ValueId OtherTerm(const Node* add, ValueId value) {
  if (add == nullptr || add->attributes.Float("scale") != 1) return kAbsent;
  const ValueId other = add->inputs[add->inputs[0] == value ? 1 : 0];
  return other == value ? kAbsent : other;
}

// Refuses a pattern's node if it would come before one of its operands, or lose a part of a buffer.
template <auto kPattern>
std::optional<Node> InPlace(Match& match) {
  std::optional<Node> fused = kPattern(match);
  if (!fused) return {};
  const Graph& graph = match.graph();
  const auto late = [&](ValueId id) {
    return id != kAbsent && match.rewriter().Producer(id) >= match.nodes().front();
  };
  const auto lost = [&](ValueId id) {
    return graph.values[id].whole != kAbsent && !Has(fused->outputs, id);
  };
  if (std::ranges::any_of(fused->inputs, late)) return {};
  for (const int index : match.nodes()) {
    if (std::ranges::any_of(graph.nodes[index].outputs, lost)) return {};
  }
  return fused;
}

// ---- rms_norm_grad, which grows a node at a time so that any part may be missing ----

constexpr int kResidual = 3;
constexpr int kMoreDy = 4;

const Node* TakeNormWeightGrad(Match& match, const Node& input_grad) {
  const int64_t length = match.graph().values[input_grad.inputs[2]].type.dims[0];
  return TakeIf(match, input_grad.inputs[0], "rms_norm_weight_grad", [&](const Node& node) {
    return node.inputs[0] == input_grad.inputs[0] && node.inputs[1] == input_grad.inputs[1] &&
           node.attributes.Int("length") == length &&
           node.attributes.Float("epsilon") == input_grad.attributes.Float("epsilon");
  });
}

std::optional<Node> BothNormGradients(Match& match) {
  const Node& input_grad = match.last();
  const Node* weight_grad = TakeNormWeightGrad(match, input_grad);
  if (!weight_grad) return {};
  return Fused("rms_norm_grad", input_grad.inputs, {input_grad.outputs[0], weight_grad->outputs[0]},
               input_grad.attributes);
}

std::optional<Node> WithSummedDy(Match& match) {
  Node fused = match.last();
  const Node* add = match.Take(fused.inputs[0], "add");
  if (!add || add->attributes.Float("scale") != 1) return {};
  fused.inputs[0] = add->inputs[0];
  fused.inputs[kMoreDy] = add->inputs[1];
  return fused;
}

std::optional<Node> WithResidual(Match& match) {
  Node fused = match.last();
  const Node* add = TakeReader(match, fused.outputs[0], "add");
  fused.inputs[kResidual] = OtherTerm(add, fused.outputs[0]);
  if (fused.inputs[kResidual] == kAbsent) return {};
  fused.outputs[0] = add->outputs[0];
  return fused;
}

// The gradient of a scaled branch is written as dx + (scale - 1) * dx.
std::optional<Node> WithBranch(Match& match) {
  Node fused = match.last();
  const ValueIds twice = {fused.outputs[0], fused.outputs[0]};
  const Node* add =
      TakeIf(match, twice[0], "add", [&](const Node& node) { return node.inputs == twice; });
  if (!add) return {};
  fused.attributes["branch_scale"] = 1 + add->attributes.Float("scale");
  fused.outputs.push_back(add->outputs[0]);
  return fused;
}

// ---- split_heads and its gradient ----

// The way of q, k or v from the projection, in either pass. Any step may be missing.
struct HeadSteps {
  const Node* norm = nullptr;
  const Node* clamp = nullptr;
  const Node* rope = nullptr;
  ValueId heads = kAbsent;  // What attention reads, or the gradient of that.

  double limit() const { return clamp ? clamp->attributes.Float("limit") : 0; }
  double epsilon() const { return norm ? norm->attributes.Float("epsilon") : 0; }
  // It is the last operand of a norm, and of its input's gradient.
  ValueId weight() const { return norm ? norm->inputs.back() : kAbsent; }
};

// The attributes that the three ways share, if they are what the fused ops compute.
std::optional<Attributes> SharedSettings(const HeadSteps& q, const HeadSteps& k,
                                         const HeadSteps& v) {
  if (!q.rope || !k.rope || v.rope || v.norm) return {};
  if (q.rope->attributes.Int("begin") != 0 || q.rope->attributes.Bool("interleaved")) return {};
  const bool one_rotation = q.rope->inputs[1] == k.rope->inputs[1] &&
                            q.rope->inputs[2] == k.rope->inputs[2] &&
                            q.rope->attributes == k.rope->attributes;
  if (!one_rotation || q.epsilon() != k.epsilon() || q.limit() != k.limit() ||
      q.limit() != v.limit()) {
    return {};
  }
  return Attributes{{"epsilon", q.epsilon()},
                    {"limit", q.limit()},
                    {"rope_scale", q.rope->attributes.Float("scale")},
                    {"head_size", q.rope->attributes.Int("head_size")}};
}

HeadSteps TakeStepsAfter(Match& match, const Node& slice) {
  HeadSteps steps{.heads = slice.outputs[0]};
  for (auto [step, op] : {std::pair(&steps.norm, "rms_norm"), std::pair(&steps.clamp, "clamp"),
                          std::pair(&steps.rope, "rope")}) {
    *step = TakeReader(match, steps.heads, op);
    if (*step != nullptr) steps.heads = (*step)->outputs[0];
  }
  return steps;
}

// From the slice of q on.
std::optional<Node> SplitHeads(Match& match) {
  const Node& first = match.last();
  const ValueId qkv = first.inputs[0];
  const auto next = [&](const Node& slice) {
    return TakeIf(match, qkv, "slice", [&](const Node& node) {
      return node.inputs[0] == qkv && node.attributes.Int("begin") == slice.attributes.Int("end");
    });
  };
  const Node* second = first.attributes.Int("begin") == 0 ? next(first) : nullptr;
  const Node* third = second ? next(*second) : nullptr;
  if (!third) return {};
  const HeadSteps q = TakeStepsAfter(match, first);
  const HeadSteps k = TakeStepsAfter(match, *second);
  const HeadSteps v = TakeStepsAfter(match, *third);
  std::optional<Attributes> settings = SharedSettings(q, k, v);
  if (!settings) return {};
  (*settings)["kv_columns"] = third->attributes.Int("end") - third->attributes.Int("begin");
  return Fused("split_heads", {qkv, q.rope->inputs[1], q.rope->inputs[2], q.weight(), k.weight()},
               {q.heads, k.heads, v.heads}, *settings);
}

HeadSteps TakeStepsBefore(Match& match, const Node& slice_grad) {
  HeadSteps steps{.heads = slice_grad.inputs[0]};
  for (auto [step, op] :
       {std::pair(&steps.norm, "rms_norm_input_grad"), std::pair(&steps.clamp, "clamp_grad"),
        std::pair(&steps.rope, "rope_grad")}) {
    *step = match.Take(steps.heads, op);
    if (*step != nullptr) steps.heads = (*step)->inputs[0];
  }
  return steps;
}

// The projection from which the forward values that `steps` read can be computed again, or kAbsent.
ValueId ProjectionOf(const Match& match, const HeadSteps& steps, const Node& slice_grad) {
  if (!steps.norm && !steps.clamp) return kAbsent;
  ValueId sliced = (steps.clamp ? steps.clamp : steps.norm)->inputs[1];
  if (steps.clamp && steps.norm) {
    const Node* norm = WriterOf(match, sliced, "rms_norm");
    sliced = steps.norm->inputs[1];
    if (!norm || norm->inputs != ValueIds{sliced, steps.weight()}) return kAbsent;
  }
  const Node* slice = WriterOf(match, sliced, "slice");
  const bool same = slice && slice->attributes.Int("begin") == slice_grad.attributes.Int("begin");
  return same ? slice->inputs[0] : kAbsent;
}

// From the slice_grad of v on, to which those of k and q are added in turn.
std::optional<Node> SplitHeadsGrad(Match& match) {
  const Graph& graph = match.graph();
  const Node* slices[3] = {nullptr, nullptr, &match.last()};
  ValueId sum = match.last().outputs[0];
  for (const int part : {1, 0}) {
    const Node* add = TakeReader(match, sum, "add");
    const ValueId term = OtherTerm(add, sum);
    slices[part] = term == kAbsent ? nullptr : match.Take(term, "slice_grad");
    if (!slices[part]) return {};
    sum = add->outputs[0];
  }
  for (int64_t begin = 0; const Node* slice : slices) {
    if (slice->attributes.Int("begin") != begin) return {};
    begin += graph.values[slice->inputs[0]].type.dims[1];
  }
  const HeadSteps q = TakeStepsBefore(match, *slices[0]);
  const HeadSteps k = TakeStepsBefore(match, *slices[1]);
  const HeadSteps v = TakeStepsBefore(match, *slices[2]);
  const std::optional<Attributes> settings = SharedSettings(q, k, v);
  const ValueId qkv = ProjectionOf(match, q, *slices[0]);
  if (!settings || ProjectionOf(match, k, *slices[1]) != qkv ||
      (v.clamp && ProjectionOf(match, v, *slices[2]) != qkv)) {
    return {};
  }
  ValueIds results = {sum};
  for (const Node* norm : {q.norm, k.norm}) {
    const Node* weight_grad = norm ? TakeNormWeightGrad(match, *norm) : nullptr;
    if (weight_grad) results.push_back(weight_grad->outputs[0]);
  }
  return Fused("split_heads_grad",
               {q.heads, k.heads, v.heads, qkv, q.rope->inputs[1], q.rope->inputs[2], q.weight(),
                k.weight()},
               std::move(results), *settings);
}

}  // namespace

void FuseGradients(Rewriter& rewriter) {
  // The gradient goes first, so that nothing reads the values on the forward way any more.
  rewriter.Apply("slice_grad", InPlace<SplitHeadsGrad>);
  rewriter.Apply("slice", InPlace<SplitHeads>);

  rewriter.Apply("rms_norm_input_grad", InPlace<BothNormGradients>);
  for (const auto grow : {InPlace<WithResidual>, InPlace<WithSummedDy>, InPlace<WithBranch>}) {
    rewriter.Apply("rms_norm_grad", grow);
  }
}

}  // namespace moe
