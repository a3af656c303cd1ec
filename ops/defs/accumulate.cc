// sum = a + b, for gradients that stay f32 in any precision: those of parameters, logits and mixing
// weights.

#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequireType("b", op[1], op[0]));
  return {{op[0]}};
}

}  // namespace

OpDef Accumulate() {
  return {
      .name = "accumulate",
      .derived = true,
      .inputs = {{"a", Element::kF32, kAnyRank}, {"b", Element::kF32, kAnyRank}},
      .outputs = {"sum"},
      .infer = Infer,
  };
}

}  // namespace moe::defs
