// y = x / sqrt(mean(x^2) + epsilon) * weight, over each run of as many columns as the weight has:
// the whole row, or one head.

#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequireNormWeight(op[1], op[0].dims[1], op.attributes.Float("epsilon")));
  return {{op[0]}};
}

}  // namespace

OpDef RmsNorm() {
  return {
      .name = "rms_norm",
      .inputs = {{"x", Element::kActivation, 2}, {"weight", Element::kF32, 1}},
      .outputs = {"y"},
      .attributes = {{"epsilon", 1e-6}},
      .infer = Infer,
  };
}

}  // namespace moe::defs
