// grouped_gemm of quantised operands: for offsets[e] <= r < offsets[e + 1],
//   y[r, n] = sum over k of x[r, k] * x_scales[r, k / 128] *
//                           weights[e, n, k] * weight_scales[e, n / 128, k / 128]
// in f32, rounded to the activation type. x is E4M3 or E5M2 as quantise_rows lays it out, and the
// weights are E4M3 as quantise_weights does. The other rows are not in use.

#include "ops/defs/fp8/ops.h"
#include "ops/defs/fp8/rules.h"
#include "ops/defs/routing_operands.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes InferScaledGemm(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequireExpertWeights(op[1], op[0].dims[1], op[2]));
  MOE_RETURN_IF_ERROR(RequireRowScales("x_scales", op[3], op[0]));
  MOE_RETURN_IF_ERROR(RequireWeightScales("weight_scales", op[4], op[1]));
  return {{op[0].WithColumns(op.activation, op[1].dims[1])}};
}

}  // namespace

OpDef ScaledGemm() {
  return {
      .name = "scaled_gemm",
      .derived = true,
      .inputs =
          {
              {"x", Element::kFp8, 2},
              {"weights", Element::kFp8, 3},
              kOffsetsOperand,
              {"x_scales", Element::kF32, 2},
              {"weight_scales", Element::kF32, 3},
          },
      .outputs = {"y"},
      .infer = InferScaledGemm,
      .cost = ScaledProductCost,
  };
}

}  // namespace moe::defs
