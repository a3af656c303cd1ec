// Rotary embedding of heads that are twice as long as `frequencies`. Columns i and i + half of a
// head turn by the angle positions[t] * frequencies[i], a product rounded to f32, and are
// multiplied by `scale`: (a, b) becomes scale * (a cos - b sin, b cos + a sin).

#include "ops/defs/emitter.h"
#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequireSameRows("positions", op[1], op[0]));
  MOE_REQUIRE(op[2].symbol == Symbol::kNone && op[0].dims[1] % (2 * op[2].dims[0]) == 0, "x is ",
              op[0], ", expected heads twice as long as the frequencies ", op[2]);
  return {{op[0]}};
}

// The frequencies are constants of the model, so they have no gradient.
Status Gradient(Emitter& emit) {
  const auto& [in, out, attributes] = emit.forward();
  if (!emit.Wants(in[0])) return OkStatus();
  emit.Contribute(in[0],
                  emit.Apply("rope_grad", {emit.GradientOf(out[0]), in[1], in[2]}, attributes));
  return OkStatus();
}

}  // namespace

OpDef Rope() {
  return {
      .name = "rope",
      .inputs =
          {
              {"x", Element::kActivation, 2},
              {"positions", Element::kI32, 1},
              {"frequencies", Element::kF32, 1},
          },
      .outputs = {"y"},
      .attributes = {{"scale", 1.0}},
      .infer = Infer,
      .gradient = Gradient,
  };
}

}  // namespace moe::defs
