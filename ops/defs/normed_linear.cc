// add_rms_norm, with `branch_scale` for its scale, then linear of the (rounded) normed rows.

#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  const auto infer = [&](std::string_view part, std::span<const std::optional<TensorType>> inputs) {
    return FindOp(part)->infer({inputs, op.attributes, op.activation});
  };
  MOE_ASSIGN_OR_RETURN(std::vector types, infer("add_rms_norm", op.inputs.first(3)));
  const std::optional<TensorType> operands[] = {types[1], op[3], op.inputs[4]};
  MOE_ASSIGN_OR_RETURN(const std::vector y, infer("linear", operands));
  types.push_back(y.front());
  return types;
}

Cost Estimate(const Problem& problem) {
  return {.flops = 2.0 * problem.inputs[0].dims[0] * problem.inputs[3].dims.Count(),
          .bytes = OperandBytes(problem)};
}

}  // namespace

OpDef NormedLinear() {
  return {
      .name = "normed_linear",
      .derived = true,
      .inputs =
          {
              {"a", Element::kActivation, 2},
              {"b", Element::kActivation, 2},
              {"norm_weight", Element::kF32, 1},
              {"weight", Element::kWeight, 2},
              {.name = "bias", .element = Element::kF32, .rank = 1, .optional = true},
          },
      .outputs = {"sum", "normed", "y"},
      .attributes = {{"branch_scale", 1.0},
                     {"epsilon", 1e-6},
                     {"scale", 1.0},
                     {"f32_output", false}},
      .infer = Infer,
      .cost = Estimate,
  };
}

}  // namespace moe::defs
