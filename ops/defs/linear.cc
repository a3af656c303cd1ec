// y[t] = scale * (weight x[t]) + bias, summed in f32. weight is [out, in]. With `f32_output` the
// result stays f32 in any precision, as logits must.

#include "ops/defs/emitter.h"
#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  const TensorType& weight = op[1];
  MOE_REQUIRE(weight.dims[1] == op[0].dims[1], "x is ", op[0], " but the weight is ", weight);
  if (op.has(2)) MOE_RETURN_IF_ERROR(RequireVector("bias", op[2], weight.dims[0]));
  const DType dtype = op.attributes.Bool("f32_output") ? DType::kF32 : op.activation;
  return {{op[0].WithColumns(dtype, weight.dims[0])}};
}

Cost Estimate(const Problem& problem) {
  return {.flops = 2.0 * problem.inputs[0].dims[0] * problem.inputs[1].dims.Count(),
          .bytes = OperandBytes(problem)};
}

Status Gradient(Emitter& emit) {
  const auto& [in, out, attributes] = emit.forward();
  const auto x = in[0], weight = in[1], bias = in[2], dy = emit.GradientOf(out[0]);
  const Attributes scale = {{"scale", attributes.Float("scale")}};
  if (emit.Wants(x)) emit.Contribute(x, emit.Apply("linear_input_grad", {dy, weight}, scale));
  if (emit.Wants(weight)) emit.Contribute(weight, emit.Apply("linear_weight_grad", {dy, x}, scale));
  if (emit.Wants(bias)) emit.Contribute(bias, emit.Apply("linear_bias_grad", {dy}));
  return OkStatus();
}

}  // namespace

OpDef Linear() {
  return {
      .name = "linear",
      .inputs =
          {
              {"x", Element::kActivation, 2},
              {"weight", Element::kWeight, 2},
              {.name = "bias", .element = Element::kF32, .rank = 1, .optional = true},
          },
      .outputs = {"y"},
      .attributes = {{"scale", 1.0}, {"f32_output", false}},
      .infer = Infer,
      .cost = Estimate,
      .gradient = Gradient,
  };
}

}  // namespace moe::defs
