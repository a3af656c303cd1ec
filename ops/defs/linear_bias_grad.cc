// The gradient of linear's bias: the sum of the live rows of dy, in f32. Like linear's result, dy
// is f32 or has the activation type.

#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequireF32OrActivation("dy", op[0], op.activation));
  return {{TensorType{DType::kF32, {op[0].dims[1]}}}};
}

}  // namespace

OpDef LinearBiasGrad() {
  return {
      .name = "linear_bias_grad",
      .derived = true,
      .inputs = {{"dy", Element::kAny, 2}},
      .outputs = {"dbias"},
      .infer = Infer,
  };
}

}  // namespace moe::defs
