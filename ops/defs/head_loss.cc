// cross_entropy of the f32 logits linear(x, weight){scale}, which are never held whole: a kernel's
// workspace is bounded, whatever the number of rows.
//
// If `vocabulary` is not 0, the weight is a shard of it, from `first_id` on, whose rows past its
// end are padding. The log-sums are then of the shard's logits, and the loss is of the rows whose
// target is among those. join_losses makes the true ones of them.

#include "ops/defs/emitter.h"
#include "ops/defs/ops.h"
#include "ops/defs/rules.h"
#include "ops/defs/tensor/head_shard.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  MOE_REQUIRE(op[1].dims[1] == op[0].dims[1], "x is ", op[0], " but the weight is ", op[1]);
  MOE_RETURN_IF_ERROR(RequireSameRows("targets", op[2], op[0]));
  MOE_RETURN_IF_ERROR(RequireVector("count", op[3], 1));
  MOE_RETURN_IF_ERROR(HeadShard::Check(op.attributes));
  return std::vector{TensorType{DType::kF32, {1}}, op[0].WithColumns(DType::kF32, 1)};
}

Cost Estimate(const Problem& problem) {
  return {.flops = 2.0 * problem.inputs[0].dims[0] * problem.inputs[1].dims.Count(),
          .bytes = OperandBytes(problem)};
}

Status Gradient(Emitter& emit) {
  const auto& [in, out, attributes] = emit.forward();
  if (emit.GradientOf(out[1]) != Emitter::kNone) return Unsupported("log_sums has none");
  if (attributes.Int("vocabulary") != 0) return Unsupported("a shard has none but by join_losses");
  const bool frozen = !emit.Wants(in[1]);
  const auto gradients =
      emit.ApplyAll("head_loss_grad", {emit.GradientOf(out[0]), out[1], in[0], in[1], in[2], in[3]},
                    {{"scale", attributes.Float("scale")}, {"frozen", frozen}});
  emit.Contribute(in[0], gradients[0]);
  if (!frozen) emit.Contribute(in[1], gradients[1]);
  return OkStatus();
}

}  // namespace

OpDef HeadLoss() {
  return {
      .name = "head_loss",
      .derived = true,
      .inputs =
          {
              {"x", Element::kActivation, 2},
              {"weight", Element::kWeight, 2},
              {"targets", Element::kI32, 1},
              {"count", Element::kI32, 1},
          },
      .outputs = {"loss", "log_sums"},
      .attributes = {{"scale", 1.0}, {"first_id", int64_t{0}}, {"vocabulary", int64_t{0}}},
      .infer = Infer,
      .cost = Estimate,
      .gradient = Gradient,
  };
}

}  // namespace moe::defs
