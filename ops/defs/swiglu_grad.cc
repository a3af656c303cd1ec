// The gradient of swiglu's x: each row holds dy * up * silu'(gate), and then dy * silu(gate).
// With other attributes, those are of the gate and up of glu.h, times their derivatives.

#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequireType("x", op[1], op[0].WithColumns(op.activation, 2 * op[0].dims[1])));
  return {{op[1]}};
}

}  // namespace

OpDef SwigluGrad() {
  return {
      .name = "swiglu_grad",
      .derived = true,
      .inputs = {{"dy", Element::kActivation, 2}, {"x", Element::kActivation, 2}},
      .outputs = {"dx"},
      .attributes = GluAttributes(),
      .infer = Infer,
  };
}

}  // namespace moe::defs
