// Causal attention over packed sequences: softmax(scale * q k') v for each head. Row r sits at
// positions[r] of its sequence, so it sees itself and the positions[r] rows before it (never one
// before row 0), or only the last `window` of those. Consecutive query heads share a key head.
// The heads of v, and so of the result, may be shorter than `head_size`.
// A head's sink is one more logit in each of its softmaxes. It is not scaled, and its value is 0.

#include "ops/defs/emitter.h"
#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  const int64_t head_size = op.attributes.Int("head_size");
  MOE_REQUIRE(head_size > 0, "head_size is ", head_size, ", expected at least 1");
  MOE_RETURN_IF_ERROR(RequireAttention(op.attributes, head_size));
  MOE_REQUIRE(op[1].dims[1] % head_size == 0 && op[0].dims[1] % op[1].dims[1] == 0, "q is ", op[0],
              " and k is ", op[1], ", expected whole heads of ", head_size,
              " and as many query heads for each key head");
  const int64_t kv_heads = op[1].dims[1] / head_size;
  MOE_REQUIRE(
      op[2].SameRows(op[1]) && op[2].dims[1] % kv_heads == 0 && op[2].dims[1] <= op[1].dims[1],
      "k is ", op[1], " but v is ", op[2], ", expected as many heads, and no longer ones");
  MOE_RETURN_IF_ERROR(RequireSameRows("k", op[1], op[0]));
  MOE_RETURN_IF_ERROR(RequireSameRows("positions", op[3], op[0]));
  if (op.has(4)) MOE_RETURN_IF_ERROR(RequireVector("sinks", op[4], op[0].dims[1] / head_size));
  return {{op[0].WithColumns(op.activation, op[0].dims[1] / op[1].dims[1] * op[2].dims[1])}};
}

Cost Estimate(const Problem& problem) {
  // As if the rows were one sequence.
  const Dims& q = problem.inputs[0].dims;
  return {.flops = 2.0 * q[0] * q.Count(), .bytes = OperandBytes(problem)};
}

Status Gradient(Emitter& emit) {
  const auto& [in, out, attributes] = emit.forward();
  const auto dy = emit.GradientOf(out[0]), sinks = in[4];
  const auto gradients =
      emit.ApplyAll("attention_grad",
                    {dy, out[0], in[0], in[1], in[2], in[3], Emitter::kNone, sinks}, attributes);
  for (int i = 0; i < 3; ++i) emit.Contribute(in[i], gradients[i]);
  if (emit.Wants(sinks)) emit.Contribute(sinks, gradients[3]);
  return OkStatus();
}

}  // namespace

OpDef Attention() {
  return {
      .name = "attention",
      .inputs =
          {
              {"q", Element::kActivation, 2},
              {"k", Element::kActivation, 2},
              {"v", Element::kActivation, 2},
              {"positions", Element::kI32, 1},
              kSinksOperand,
          },
      .outputs = {"out"},
      .attributes = {{"head_size", int64_t{0}}, {"scale", 1.0}, {"window", int64_t{0}}},
      .infer = Infer,
      .cost = Estimate,
      .gradient = Gradient,
  };
}

}  // namespace moe::defs
