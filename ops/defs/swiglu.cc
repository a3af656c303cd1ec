// y = silu(gate) * up, where each row of x holds its gate half and then its up half.

#include "ops/defs/emitter.h"
#include "ops/defs/ops.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  MOE_REQUIRE(op[0].dims[1] % 2 == 0, "x is ", op[0], ", expected gate and up halves");
  return {{op[0].WithColumns(op.activation, op[0].dims[1] / 2)}};
}

Status Gradient(Emitter& emit) {
  const auto& [in, out, attributes] = emit.forward();
  emit.Contribute(in[0], emit.Apply("swiglu_grad", {emit.GradientOf(out[0]), in[0]}));
  return OkStatus();
}

}  // namespace

OpDef Swiglu() {
  return {
      .name = "swiglu",
      .inputs = {{"x", Element::kActivation, 2}},
      .outputs = {"y"},
      .infer = Infer,
      .gradient = Gradient,
  };
}

}  // namespace moe::defs
