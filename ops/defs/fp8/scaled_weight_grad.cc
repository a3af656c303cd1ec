// grouped_weight_grad of two results of quantise_columns for the same offsets: dy [blocks, N, 128]
// in either format, and x [blocks, K, 128] in E4M3. Over the blocks b of expert e,
//   dweights[e, n, k] = sum of dy_scales[b, n] * x_scales[b, k] * (dy[b, n, :] . x[b, k, :])
// in f32. An expert without rows gets exact zeros, and blocks past the operands' end count as
// zeros. A `carry` is added to the sums. Without `f32_output` they are rounded to the activation
// type.

#include "ops/defs/fp8/ops.h"
#include "ops/defs/fp8/scaling.h"
#include "ops/defs/routing_operands.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes InferScaledWeightGrad(const Signature& op) {
  const int64_t blocks = op[0].dims[0];
  const int64_t out = op[0].dims[1];
  const int64_t in = op[1].dims[1];
  const TensorType& offsets = op[2];
  MOE_RETURN_IF_ERROR(RequireType("dy", op[0], {op[0].dtype, {blocks, out, kScaleBlock}}));
  MOE_RETURN_IF_ERROR(RequireType("x", op[1], {DType::kE4M3, {blocks, in, kScaleBlock}}));
  MOE_RETURN_IF_ERROR(RequireType("dy_scales", op[3], {DType::kF32, {blocks, out}}));
  MOE_RETURN_IF_ERROR(RequireType("x_scales", op[4], {DType::kF32, {blocks, in}}));
  MOE_REQUIRE(offsets.symbol == Symbol::kNone && offsets.dims[0] >= 2, "offsets is ", offsets,
              ", expected one more than there are experts");
  const DType dtype = op.attributes.Bool("f32_output") ? DType::kF32 : op.activation;
  const TensorType dweights{dtype, {offsets.dims[0] - 1, out, in}};
  if (op.has(5)) MOE_RETURN_IF_ERROR(RequireType("carry", op[5], dweights));
  return {{dweights}};
}

Cost ScaledWeightGradCost(const Problem& problem) {
  const Tensor& dy = problem.inputs[0];
  const Tensor& x = problem.inputs[1];
  // Costs are set against the 16-bit rate, and FP8 runs at twice that.
  return {.flops = problem.occupancy * dy.dims.Count() * x.dims[1],
          .bytes = problem.occupancy * (dy.bytes() + x.bytes()) + problem.inputs[5].bytes() +
                   problem.outputs[0].bytes()};
}

}  // namespace

OpDef ScaledWeightGrad() {
  return {
      .name = "scaled_weight_grad",
      .derived = true,
      .inputs =
          {
              {"dy", Element::kFp8, 3},
              {"x", Element::kFp8, 3},
              kOffsetsOperand,
              {"dy_scales", Element::kF32, 2},
              {"x_scales", Element::kF32, 2},
              {.name = "carry", .element = Element::kF32, .rank = 3, .optional = true},
          },
      .outputs = {"dweights"},
      .attributes = {{"f32_output", true}},
      .infer = InferScaledWeightGrad,
      .cost = ScaledWeightGradCost,
  };
}

}  // namespace moe::defs
