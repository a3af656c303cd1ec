// sum += x, for a gradient that is added up over several backward passes.

#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes InferAddInto(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequireType("x", op[1], op[0]));
  return std::vector<TensorType>{};
}

}  // namespace

OpDef AddInto() {
  return {
      .name = "add_into",
      .derived = true,
      .inputs = {{.name = "sum", .element = Element::kF32, .rank = kAnyRank, .updated = true},
                 {"x", Element::kF32, kAnyRank}},
      .infer = InferAddInto,
  };
}

}  // namespace moe::defs
