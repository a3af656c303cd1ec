// grouped_gemm, then swiglu. With `sources` it takes in ep_dispatch too: row r is read from
// x[sources[r]].

#include "ops/defs/ops.h"
#include "ops/defs/routing_operands.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequireExpertWeights(op[1], op[0].dims[1], op[2]));
  MOE_REQUIRE(op[1].dims[1] % 2 == 0, "weights are ", op[1], ", expected gate and up rows");
  MOE_RETURN_IF_ERROR(RequireExpertBias(op, 4, op[1].dims[0], op[1].dims[1]));
  const TensorType& rows = op.has(3) ? op[3] : op[0];
  return {{rows.WithColumns(op.activation, op[1].dims[1] / 2)}};
}

}  // namespace

OpDef GroupedSwiglu() {
  return {
      .name = "grouped_swiglu",
      .derived = true,
      .inputs =
          {
              {"x", Element::kActivation, 2},
              {"weights", Element::kWeight, 3},
              kOffsetsOperand,
              kOptionalSourcesOperand,
              ExpertBiasOperand("bias"),
          },
      .outputs = {"y"},
      .attributes = GluAttributes(),
      .infer = Infer,
      .cost = GroupedProductCost,
  };
}

}  // namespace moe::defs
