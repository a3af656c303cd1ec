// The gradient of rms_norm's x. Over each run, with r = 1 / sqrt(mean(x^2) + epsilon) and
// g = dy * weight: dx = r * (g - x * r^2 * mean(g * x)).

#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequireType("x", op[1], op[0]));
  MOE_RETURN_IF_ERROR(RequireNormWeight(op[2], op[0].dims[1], op.attributes.Float("epsilon")));
  return {{op[0]}};
}

}  // namespace

OpDef RmsNormInputGrad() {
  return {
      .name = "rms_norm_input_grad",
      .derived = true,
      .inputs =
          {
              {"dy", Element::kActivation, 2},
              {"x", Element::kActivation, 2},
              {"weight", Element::kF32, 1},
          },
      .outputs = {"dx"},
      .attributes = {{"epsilon", 1e-6}},
      .infer = Infer,
  };
}

}  // namespace moe::defs
