// The gradient of clamp's x: dy where x lies within [-limit, limit], ends included, and otherwise
// 0.

#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequireType("x", op[1], op[0]));
  return {{op[0]}};
}

}  // namespace

OpDef ClampGrad() {
  return {
      .name = "clamp_grad",
      .derived = true,
      .inputs = {{"dy", Element::kActivation, 2}, {"x", Element::kActivation, 2}},
      .outputs = {"dx"},
      .attributes = {{"limit", 0.0}},
      .infer = Infer,
  };
}

}  // namespace moe::defs
