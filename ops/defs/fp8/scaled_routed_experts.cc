// routed_experts with E4M3 weights: route, quantise_rows, ep_prepare, scaled_swiglu by w_in,
// scaled_gemm by w_out, ep_combine. In place of the experts' biases it has the scales of w_in and
// of w_out, as quantise_weights lays them out. x and y have the activation type.

#include "ops/defs/fp8/ops.h"
#include "ops/defs/fp8/rules.h"
#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes InferScaledRoutedExperts(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequireWeightScales("in_scales", op[7], op[1]));
  MOE_RETURN_IF_ERROR(RequireWeightScales("out_scales", op[8], op[2]));
  std::vector unbiased(op.inputs.begin(), op.inputs.end());
  unbiased[7] = unbiased[8] = std::nullopt;
  return FindOp("routed_experts")->infer({unbiased, op.attributes, op.activation});
}

}  // namespace

OpDef ScaledRoutedExperts() {
  OpDef op = RoutedExperts();
  op.name = "scaled_routed_experts";
  op.inputs[1].element = op.inputs[2].element = Element::kFp8;
  op.inputs[7] = {"in_scales", Element::kF32, 3};
  op.inputs[8] = {"out_scales", Element::kF32, 3};
  op.attributes = RouteAttributes();
  op.infer = InferScaledRoutedExperts;
  return op;
}

}  // namespace moe::defs
