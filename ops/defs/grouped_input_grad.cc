// grouped_gemm with the weights transposed, which gives the gradient of its rows:
// y[r] = x[r] weights[e] for offsets[e] <= r < offsets[e + 1], summed in f32. weights is
// [experts, out, in], x has `out` columns and y has `in`.

#include "ops/defs/ops.h"
#include "ops/defs/routing_operands.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  const TensorType& weights = op[1];
  MOE_REQUIRE(weights.dims[1] == op[0].dims[1], "x is ", op[0], " but weights are ", weights);
  MOE_RETURN_IF_ERROR(RequireVector("offsets", op[2], weights.dims[0] + 1));
  return {{op[0].WithColumns(op.activation, weights.dims[2])}};
}

}  // namespace

OpDef GroupedInputGrad() {
  return {
      .name = "grouped_input_grad",
      .derived = true,
      .inputs =
          {
              {"x", Element::kActivation, 2},
              {"weights", Element::kWeight, 3},
              kOffsetsOperand,
          },
      .outputs = {"y"},
      .infer = Infer,
      .cost = GroupedProductCost,
  };
}

}  // namespace moe::defs
