// The gradient of grouped_gemm's weights: dweights[e, o, i] is the sum of dy[r, o] * x[r, i] over
// offsets[e] <= r < offsets[e + 1], in f32. An expert without rows gets exact zeros.
// Without `f32_output` the sums are rounded to the activation type.

#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  const TensorType& offsets = op[2];
  MOE_RETURN_IF_ERROR(RequireSameRows("x", op[1], op[0]));
  MOE_REQUIRE(offsets.symbol == Symbol::kNone && offsets.dims[0] >= 2, "offsets is ", offsets,
              ", expected one more than there are experts");
  const DType dtype = op.attributes.Bool("f32_output") ? DType::kF32 : op.activation;
  return {{TensorType{dtype, {offsets.dims[0] - 1, op[0].dims[1], op[1].dims[1]}}}};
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
              {.name = "offsets", .element = Element::kI32, .rank = 1, .routing_handle = true},
          },
      .outputs = {"dweights"},
      .attributes = {{"f32_output", true}},
      .infer = Infer,
      .cost = WeightGradientCost,
  };
}

}  // namespace moe::defs
