// add, then rms_norm of the (rounded) sum over whole rows.

#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  MOE_REQUIRE(op[0] == op[1], "a is ", op[0], " but b is ", op[1]);
  MOE_RETURN_IF_ERROR(RequireVector("weight", op[2], op[0].dims[1]));
  return std::vector{op[0], op[0]};
}

}  // namespace

OpDef AddRmsNorm() {
  return {
      .name = "add_rms_norm",
      .derived = true,
      .inputs =
          {
              {"a", Element::kActivation, 2},
              {"b", Element::kActivation, 2},
              {"weight", Element::kF32, 1},
          },
      .outputs = {"sum", "normed"},
      .attributes = {{"scale", 1.0}, {"epsilon", 1e-6}},
      .infer = Infer,
  };
}

}  // namespace moe::defs
