// Both gradients of an rms_norm over whole rows, with the sums that surround them in a residual
// stream:
//   dx = residual + rms_norm_input_grad(dy + more_dy, x, weight)
//   dweight = rms_norm_weight_grad(dy + more_dy, x)
//   dbranch = branch_scale * dx, which is left out when that scale is 1

#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequireType("x", op[1], op[0]));
  MOE_RETURN_IF_ERROR(RequireVector("weight", op[2], op[0].dims[1]));
  if (op.has(3)) MOE_RETURN_IF_ERROR(RequireType("residual", op[3], op[0]));
  if (op.has(4)) MOE_RETURN_IF_ERROR(RequireType("more_dy", op[4], op[0]));
  std::vector results = {op[0], op[2]};
  if (op.attributes.Float("branch_scale") != 1) results.push_back(op[0]);
  return results;
}

}  // namespace

OpDef RmsNormGrad() {
  return {
      .name = "rms_norm_grad",
      .derived = true,
      .inputs =
          {
              {"dy", Element::kActivation, 2},
              {"x", Element::kActivation, 2},
              {"weight", Element::kF32, 1},
              {.name = "residual", .element = Element::kActivation, .rank = 2, .optional = true},
              {.name = "more_dy", .element = Element::kActivation, .rank = 2, .optional = true},
          },
      .outputs = {"dx", "dweight", "dbranch"},
      .attributes = {{"epsilon", 1e-6}, {"branch_scale", 1.0}},
      .infer = Infer,
  };
}

}  // namespace moe::defs
