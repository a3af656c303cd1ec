// The gradient of linear's x: dx[t] = scale * (dy[t] weight), summed in f32. weight is [out, in].
// Like linear's result, dy is f32 or has the activation type.

#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  const TensorType& weight = op[1];
  MOE_RETURN_IF_ERROR(RequireF32OrActivation("dy", op[0], op.activation));
  MOE_REQUIRE(weight.dims[0] == op[0].dims[1], "dy is ", op[0], " but the weight is ", weight);
  return {{op[0].WithColumns(op.activation, weight.dims[1])}};
}

Cost Estimate(const Problem& problem) {
  const Tensor& dy = problem.inputs[0];
  const Tensor& weight = problem.inputs[1];
  return {.flops = 2 * problem.occupancy * dy.dims[0] * weight.dims.Count(),
          .bytes = problem.occupancy * (dy.bytes() + problem.outputs[0].bytes()) + weight.bytes()};
}

}  // namespace

OpDef LinearInputGrad() {
  return {
      .name = "linear_input_grad",
      .derived = true,
      .inputs = {{"dy", Element::kAny, 2}, {"weight", Element::kWeight, 2}},
      .outputs = {"dx"},
      .attributes = {{"scale", 1.0}},
      .infer = Infer,
      .cost = Estimate,
  };
}

}  // namespace moe::defs
