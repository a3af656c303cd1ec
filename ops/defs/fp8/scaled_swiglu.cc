// scaled_gemm, swiglu, then quantise_rows to E4M3, with each result rounded to the activation type
// on the way. The weights are [experts, 2 * width, K], gate rows first, and their blocks of scales
// are those of that joined matrix.
//   codes   [rows, width]
//   scales  [rows, ceil(width / 128)]
// With `sources` it takes in scaled_dispatch too: row r's codes and scales are those of row
// sources[r].

#include "ops/defs/fp8/ops.h"
#include "ops/defs/fp8/rules.h"
#include "ops/defs/routing_operands.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes InferScaledSwiglu(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequireExpertWeights(op[1], op[0].dims[1], op[2]));
  MOE_REQUIRE(op[0].dtype == DType::kE4M3, "x is ", op[0], ", expected e4m3");
  MOE_REQUIRE(op[1].dims[1] % 2 == 0, "weights are ", op[1], ", expected gate and up rows");
  MOE_RETURN_IF_ERROR(RequireRowScales("x_scales", op[4], op[0]));
  MOE_RETURN_IF_ERROR(RequireWeightScales("weight_scales", op[5], op[1]));
  const TensorType& rows = op.has(3) ? op[3] : op[0];
  return QuantisedRows(rows.WithColumns(op.activation, op[1].dims[1] / 2), DType::kE4M3);
}

}  // namespace

OpDef ScaledSwiglu() {
  return {
      .name = "scaled_swiglu",
      .derived = true,
      .inputs =
          {
              {"x", Element::kFp8, 2},
              {"weights", Element::kFp8, 3},
              kOffsetsOperand,
              kOptionalSourcesOperand,
              {"x_scales", Element::kF32, 2},
              {"weight_scales", Element::kF32, 3},
          },
      .outputs = {"codes", "scales"},
      .infer = InferScaledSwiglu,
      .cost = ScaledProductCost,
  };
}

}  // namespace moe::defs
