// The gradient of grouped_gemm's weights: dweights[e, o, i] is the sum of dy[r, o] * x[r, i] over
// offsets[e] <= r < offsets[e + 1], in f32. An expert without rows gets exact zeros.
// Without `f32_output` the sums are rounded to the activation type.
//
// With `sources`, row r of x is read from x[sources[r]]; with `gathers_dy` too, that holds for dy
// instead. A `carry` is added to the sums.

#include "ops/defs/ops.h"
#include "ops/defs/routing_operands.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  const TensorType& offsets = op[2];
  const bool gathers_dy = op.attributes.Bool("gathers_dy");
  MOE_REQUIRE(op.has(3) || !gathers_dy, "gathers_dy needs sources");
  MOE_RETURN_IF_ERROR(op.has(3) ? RequireSameRows("sources", op[3], op[gathers_dy ? 1 : 0])
                                : RequireSameRows("x", op[1], op[0]));
  MOE_REQUIRE(offsets.symbol == Symbol::kNone && offsets.dims[0] >= 2, "offsets is ", offsets,
              ", expected one more than there are experts");
  const DType dtype = op.attributes.Bool("f32_output") ? DType::kF32 : op.activation;
  const TensorType dweights{dtype, {offsets.dims[0] - 1, op[0].dims[1], op[1].dims[1]}};
  if (op.has(4)) MOE_RETURN_IF_ERROR(RequireType("carry", op[4], dweights));
  return {{dweights}};
}

Cost GroupedWeightGradCost(const Problem& problem) {
  // An operand is read once for each row, whether it is gathered or not.
  Problem ordered = problem;
  if (const Tensor& sources = problem.inputs[3]; sources.present()) {
    ordered.inputs[0].dims[0] = ordered.inputs[1].dims[0] = sources.dims[0];
  }
  Cost cost = WeightGradientCost(ordered);
  cost.bytes += problem.inputs[4].bytes();
  return cost;
}

}  // namespace

OpDef GroupedWeightGrad() {
  return {
      .name = "grouped_weight_grad",
      .derived = true,
      .inputs =
          {
              {"dy", Element::kActivation, 2},
              {"x", Element::kActivation, 2},
              kOffsetsOperand,
              kOptionalSourcesOperand,
              {.name = "carry", .element = Element::kF32, .rank = 3, .optional = true},
          },
      .outputs = {"dweights"},
      .attributes = {{"f32_output", true}, {"gathers_dy", false}},
      .infer = Infer,
      .cost = GroupedWeightGradCost,
  };
}

}  // namespace moe::defs
