// y[r] = weights[e] x[r] + bias[e] for offsets[e] <= r < offsets[e + 1], summed in f32. weights is
// [experts, out, in]. Rows before offsets[0] and from offsets[experts] on are not in use.

#include "ops/defs/ops.h"
#include "ops/defs/routing_operands.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequireExpertWeights(op[1], op[0].dims[1], op[2]));
  MOE_RETURN_IF_ERROR(RequireExpertBias(op, 3, op[1].dims[0], op[1].dims[1]));
  return {{op[0].WithColumns(op.activation, op[1].dims[1])}};
}

}  // namespace

OpDef GroupedGemm() {
  return {
      .name = "grouped_gemm",
      .inputs =
          {
              {"x", Element::kActivation, 2},
              {"weights", Element::kWeight, 3},
              kOffsetsOperand,
              ExpertBiasOperand("bias"),
          },
      .outputs = {"y"},
      .infer = Infer,
      .cost = GroupedProductCost,
  };
}

}  // namespace moe::defs
