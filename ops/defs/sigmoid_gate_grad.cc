// The gradients of sigmoid_gate. With s = sigmoid(gate[t, 0]):
//   dx[t]        s * dy[t]
//   dgate[t, 0]  s * (1 - s) * the product of dy[t] and x[t], in f32

#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequireType("dy", op[0], op[1]));
  MOE_RETURN_IF_ERROR(RequireType("gate", op[2], op[1].WithColumns(DType::kF32, 1)));
  return std::vector{op[1], op[2]};
}

}  // namespace

OpDef SigmoidGateGrad() {
  return {
      .name = "sigmoid_gate_grad",
      .derived = true,
      .inputs =
          {
              {"dy", Element::kActivation, 2},
              {"x", Element::kActivation, 2},
              {"gate", Element::kF32, 2},
          },
      .outputs = {"dx", "dgate"},
      .infer = Infer,
  };
}

}  // namespace moe::defs
