// y = x held within [-limit, limit]. A NaN stays one.

#include "ops/defs/ops.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  const double limit = op.attributes.Float("limit");
  MOE_REQUIRE(limit > 0, "limit is ", limit, ", expected more than 0");
  return {{op[0]}};
}

}  // namespace

OpDef Clamp() {
  return {
      .name = "clamp",
      .inputs = {{"x", Element::kActivation, 2}},
      .outputs = {"y"},
      .attributes = {{"limit", 0.0}},
      .infer = Infer,
  };
}

}  // namespace moe::defs
