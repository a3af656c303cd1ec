// y = silu(gate) * up, where each row of x holds its gate half and then its up half. The
// attributes can clamp both, steepen the sigmoid and shift up, as glu.h says.

#include "ops/defs/emitter.h"
#include "ops/defs/glu.h"
#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe {

Glu GluOf(const Attributes& attributes) {
  const auto number = [&](std::string_view name, float fallback) {
    return attributes.contains(name) ? static_cast<float>(attributes.Float(name)) : fallback;
  };
  return {.limit = number("limit", 0), .slope = number("slope", 1), .shift = number("shift", 0)};
}

}  // namespace moe

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequireGlu(op.attributes));
  MOE_REQUIRE(op[0].dims[1] % 2 == 0, "x is ", op[0], ", expected gate and up halves");
  return {{op[0].WithColumns(op.activation, op[0].dims[1] / 2)}};
}

Status Gradient(Emitter& emit) {
  const auto& [in, out, attributes] = emit.forward();
  emit.Contribute(in[0], emit.Apply("swiglu_grad", {emit.GradientOf(out[0]), in[0]}, attributes));
  return OkStatus();
}

}  // namespace

std::vector<AttributeDef> GluAttributes(std::vector<AttributeDef> others) {
  others.insert(others.end(), {{"limit", 0.0}, {"slope", 1.0}, {"shift", 0.0}});
  return others;
}

Status RequireGlu(const Attributes& attributes) {
  // Kernels multiply by the slope and by its inverse.
  constexpr float kLeastSlope = 1e-3F, kMostSlope = 1e3F;
  const Glu glu = GluOf(attributes);
  MOE_REQUIRE(glu.limit >= 0, "limit is ", glu.limit, ", expected 0 (none) or more");
  MOE_REQUIRE(glu.slope >= kLeastSlope && glu.slope <= kMostSlope, "slope is ", glu.slope,
              ", expected ", kLeastSlope, " to ", kMostSlope);
  return OkStatus();
}

OpDef Swiglu() {
  return {
      .name = "swiglu",
      .inputs = {{"x", Element::kActivation, 2}},
      .outputs = {"y"},
      .attributes = GluAttributes(),
      .infer = Infer,
      .gradient = Gradient,
  };
}

}  // namespace moe::defs
