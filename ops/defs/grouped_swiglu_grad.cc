// grouped_input_grad of `dy` and the second product's weights, then routed_swiglu_grad with that as
// its g, which may or may not be rounded to the activation type on the way. With `sources` it takes
// in ep_combine_grad too: row r is read from dy[sources[r]]. The GLU is the plain one.

#include "ops/defs/ops.h"
#include "ops/defs/routing_operands.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes InferGroupedSwigluGrad(const Signature& op) {
  const TensorType& w_out = op[1];
  const TensorType& x = op[4];
  const TensorType& places = op[6];
  MOE_REQUIRE(w_out.dims[1] == op[0].dims[1], "dy is ", op[0], " but w_out is ", w_out);
  MOE_RETURN_IF_ERROR(RequireVector("offsets", op[2], w_out.dims[0] + 1));
  MOE_RETURN_IF_ERROR(op.has(3) ? RequireSameRows("dy", op[0], places)
                                : RequireRowForEachPlace("dy", op[0], places));
  MOE_RETURN_IF_ERROR(RequireRowForEachPlace("x", x, places));
  MOE_RETURN_IF_ERROR(RequireType("x", x, x.WithColumns(op.activation, 2 * w_out.dims[2])));
  MOE_RETURN_IF_ERROR(
      RequireType("weights", op[5], places.WithColumns(DType::kF32, places.dims[1])));
  return std::vector{x, x.WithColumns(op.activation, w_out.dims[2]), x.WithColumns(DType::kF32, 1)};
}

Cost GroupedSwigluGradCost(const Problem& problem) {
  Cost cost = GroupedProductCost(problem);
  cost.bytes += problem.occupancy * (problem.inputs[4].bytes() + problem.outputs[1].bytes());
  return cost;
}

}  // namespace

OpDef GroupedSwigluGrad() {
  return {
      .name = "grouped_swiglu_grad",
      .derived = true,
      .inputs =
          {
              {"dy", Element::kActivation, 2},
              {"w_out", Element::kWeight, 3},
              kOffsetsOperand,
              kOptionalSourcesOperand,
              {"x", Element::kActivation, 2},
              {"weights", Element::kF32, 2},
              kPlacesOperand,
          },
      .outputs = {"dx", "weighted", "row_scalars"},
      .infer = InferGroupedSwigluGrad,
      .cost = GroupedSwigluGradCost,
  };
}

}  // namespace moe::defs
