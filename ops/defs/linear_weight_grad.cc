// The gradient of linear's weight: dweight[o, i] is scale times the sum of dy[t, o] * x[t, i] over
// the live rows, in f32. No rows give exact zeros. Like linear's result, dy is f32 or has the
// activation type.
// Without `f32_output` the sums are rounded to the activation type.

#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequireF32OrActivation("dy", op[0], op.activation));
  MOE_RETURN_IF_ERROR(RequireSameRows("x", op[1], op[0]));
  const DType dtype = op.attributes.Bool("f32_output") ? DType::kF32 : op.activation;
  return {{TensorType{dtype, {op[0].dims[1], op[1].dims[1]}}}};
}

}  // namespace

OpDef LinearWeightGrad() {
  return {
      .name = "linear_weight_grad",
      .derived = true,
      .inputs = {{"dy", Element::kAny, 2}, {"x", Element::kActivation, 2}},
      .outputs = {"dweight"},
      .attributes = {{"scale", 1.0}, {"f32_output", true}},
      .infer = Infer,
      .cost = WeightGradientCost,
  };
}

}  // namespace moe::defs
