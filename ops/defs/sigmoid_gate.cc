// y[t] = sigmoid(gate[t, 0]) * x[t]

#include "ops/defs/ops.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  MOE_REQUIRE(op[1] == op[0].WithColumns(DType::kF32, 1), "the gate is ", op[1],
              ", expected one column for the rows of ", op[0]);
  return {{op[0]}};
}

}  // namespace

OpDef SigmoidGate() {
  return {
      .name = "sigmoid_gate",
      .inputs = {{"x", Element::kActivation, 2}, {"gate", Element::kF32, 2}},
      .outputs = {"y"},
      .infer = Infer,
  };
}

}  // namespace moe::defs
