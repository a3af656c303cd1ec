// y = x held within [-limit, limit]. A NaN stays one.

#include "ops/defs/emitter.h"
#include "ops/defs/ops.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  const double limit = op.attributes.Float("limit");
  MOE_REQUIRE(limit > 0, "limit is ", limit, ", expected more than 0");
  return {{op[0]}};
}

Status Gradient(Emitter& emit) {
  const auto& [in, out, attributes] = emit.forward();
  emit.Contribute(in[0], emit.Apply("clamp_grad", {emit.GradientOf(out[0]), in[0]}, attributes));
  return OkStatus();
}

}  // namespace

OpDef Clamp() {
  return {
      .name = "clamp",
      .inputs = {{"x", Element::kActivation, 2}},
      .outputs = {"y"},
      .attributes = {{"limit", 0.0}},
      .infer = Infer,
      .gradient = Gradient,
  };
}

}  // namespace moe::defs
