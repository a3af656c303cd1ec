// What the experts' biases add to their backward pass. Sums are in f32.
//   grouped_bias_grad  dbias[e] is the sum of row_weights[r] * dy[r] over offsets[e] <= r <
//                      offsets[e + 1], and exact zeros without rows. The weights default to 1.
//   routed_bias_grad   For the row r of each slot that has one, whose expert is e: `scalars[r]` is
//                      row_scalars[r] + dy[r] . bias[e], the whole gradient of the slot's mixing
//                      weight, and `row_weights[r]` is that weight.

#include "ops/defs/ops.h"
#include "ops/defs/routing_operands.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes InferGroupedBiasGrad(const Signature& op) {
  const TensorType& offsets = op[1];
  MOE_REQUIRE(offsets.symbol == Symbol::kNone && offsets.dims[0] >= 2, "offsets is ", offsets,
              ", expected one more than there are experts");
  if (op.has(2)) {
    MOE_RETURN_IF_ERROR(RequireType("row_weights", op[2], op[0].WithColumns(DType::kF32, 1)));
  }
  return {{TensorType{DType::kF32, {offsets.dims[0] - 1, op[0].dims[1]}}}};
}

OutputTypes InferRoutedBiasGrad(const Signature& op) {
  const TensorType& places = op[4];
  const TensorType scalars = op[0].WithColumns(DType::kF32, 1);
  MOE_RETURN_IF_ERROR(RequireRowForEachPlace("dy", op[0], places));
  MOE_RETURN_IF_ERROR(RequireExpertBias(op, 1, op[3].dims[0] - 1, op[0].dims[1]));
  MOE_RETURN_IF_ERROR(
      RequireType("weights", op[2], places.WithColumns(DType::kF32, places.dims[1])));
  MOE_RETURN_IF_ERROR(RequireType("row_scalars", op[5], scalars));
  return std::vector{scalars, scalars};
}

}  // namespace

OpDef GroupedBiasGrad() {
  return {
      .name = "grouped_bias_grad",
      .derived = true,
      .inputs =
          {
              {"dy", Element::kActivation, 2},
              kOffsetsOperand,
              {.name = "row_weights", .element = Element::kF32, .rank = 2, .optional = true},
          },
      .outputs = {"dbias"},
      .infer = InferGroupedBiasGrad,
  };
}

OpDef RoutedBiasGrad() {
  return {
      .name = "routed_bias_grad",
      .derived = true,
      .inputs =
          {
              {"dy", Element::kActivation, 2},
              {.name = "bias", .element = Element::kF32, .rank = 2, .of_experts = true},
              {"weights", Element::kF32, 2},
              kOffsetsOperand,
              kPlacesOperand,
              {"row_scalars", Element::kF32, 2},
          },
      .outputs = {"scalars", "row_weights"},
      .infer = InferRoutedBiasGrad,
  };
}

}  // namespace moe::defs
