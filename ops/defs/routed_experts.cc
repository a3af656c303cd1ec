// The MoE layer from its router's logits on, for few tokens: route, ep_prepare, ep_dispatch,
// grouped_gemm by w_in [experts, 2 * width, hidden], swiglu, grouped_gemm by w_out
// [experts, hidden, width], ep_combine. `bias` is that of route, and in_bias and out_bias those of
// the products.

#include "ops/defs/ops.h"
#include "ops/defs/routing_operands.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  const TensorType& x = op[0];
  const int64_t experts = op[3].dims[1];
  const int64_t width = op[2].dims[2];
  MOE_RETURN_IF_ERROR(RequireSameRows("logits", op[3], x));
  MOE_REQUIRE(op[1].dims == Dims({experts, 2 * width, x.dims[1]}) &&
                  op[2].dims == Dims({experts, x.dims[1], width}),
              "w_in ", op[1], " and w_out ", op[2], " do not fit x ", x, " and ", experts,
              " experts");
  MOE_RETURN_IF_ERROR(RequireExpertBias(op, 7, experts, 2 * width));
  MOE_RETURN_IF_ERROR(RequireExpertBias(op, 8, experts, x.dims[1]));
  MOE_ASSIGN_OR_RETURN(std::vector<TensorType> types, InferRoute(op, op[3], 4));
  types.push_back(x);
  return types;
}

Cost Estimate(const Problem& problem) {
  const int64_t rows = problem.outputs[0].dims.Count();
  const Tensor& w_in = problem.inputs[1];
  return {.flops = 3.0 * rows * w_in.columns(),
          .bytes = 1.5 * TouchedBytes(w_in, rows) + 2.0 * problem.inputs[0].bytes()};
}

}  // namespace

OpDef RoutedExperts() {
  return {
      .name = "routed_experts",
      .derived = true,
      .inputs =
          {
              {"x", Element::kActivation, 2},
              {"w_in", Element::kWeight, 3},
              {"w_out", Element::kWeight, 3},
              {"logits", Element::kF32, 2},
              {.name = "bias", .element = Element::kF32, .rank = 1, .optional = true},
              {.name = "replay", .element = Element::kI32, .rank = 2, .optional = true},
              {.name = "non_finite",
               .element = Element::kI64,
               .rank = 1,
               .optional = true,
               .updated = true,
               .counter = true},
              ExpertBiasOperand("in_bias"),
              ExpertBiasOperand("out_bias"),
          },
      .outputs = {"ids", "weights", "y"},
      .attributes = GluAttributes(RouteAttributes()),
      .infer = Infer,
      .cost = Estimate,
  };
}

}  // namespace moe::defs
