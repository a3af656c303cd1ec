// y[t] = sigmoid(gate[t, 0]) * x[t]

#include "ops/defs/emitter.h"
#include "ops/defs/ops.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  MOE_REQUIRE(op[1] == op[0].WithColumns(DType::kF32, 1), "the gate is ", op[1],
              ", expected one column for the rows of ", op[0]);
  return {{op[0]}};
}

Status Gradient(Emitter& emit) {
  const auto& [in, out, attributes] = emit.forward();
  const auto both = emit.ApplyAll("sigmoid_gate_grad", {emit.GradientOf(out[0]), in[0], in[1]}, {});
  emit.Contribute(in[0], both[0]);
  emit.Contribute(in[1], both[1]);
  return OkStatus();
}

}  // namespace

OpDef SigmoidGate() {
  return {
      .name = "sigmoid_gate",
      .inputs = {{"x", Element::kActivation, 2}, {"gate", Element::kF32, 2}},
      .outputs = {"y"},
      .infer = Infer,
      .gradient = Gradient,
  };
}

}  // namespace moe::defs
