// scaled_dispatch and scaled_scatter_rows are ep_dispatch and scatter_rows for the results of
// quantise_rows: each moves a row's codes and its scales alike.

#include "ops/defs/fp8/ops.h"
#include "ops/defs/fp8/rules.h"
#include "ops/defs/routing_operands.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes InferScaledDispatch(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequireRowScales("scales", op[1], op[0]));
  MOE_RETURN_IF_ERROR(RequireSameRows("places", op[4], op[0]));
  return QuantisedRows(op[3].WithColumns(op[0].dtype, op[0].dims[1]), op[0].dtype);
}

OutputTypes InferScaledScatterRows(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequireRowScales("scales", op[1], op[0]));
  MOE_RETURN_IF_ERROR(RequireSameRows("slots", op[2], op[0]));
  return QuantisedRows(
      {op[0].dtype, {op.attributes.Int("ranks"), op[0].dims[1]}, Symbol::kCapacity}, op[0].dtype);
}

Cost ScaledScatterCost(const Problem& problem) {
  const double copies = std::min(problem.inputs[2].dims[1], problem.attributes.Int("ranks"));
  return {.bytes = (1 + copies) * (problem.inputs[0].bytes() + problem.inputs[1].bytes())};
}

}  // namespace

OpDef ScaledDispatch() {
  return {
      .name = "scaled_dispatch",
      .derived = true,
      .inputs =
          {
              {"codes", Element::kFp8, 2},
              {"scales", Element::kF32, 2},
              kOffsetsOperand,
              kSourcesOperand,
              kPlacesOperand,
          },
      .outputs = {"codes", "scales"},
      .infer = InferScaledDispatch,
  };
}

OpDef ScaledScatterRows() {
  return {
      .name = "scaled_scatter_rows",
      .derived = true,
      .inputs = {{"codes", Element::kFp8, 2},
                 {"scales", Element::kF32, 2},
                 {"slots", Element::kI32, 2}},
      .outputs = {"codes", "scales"},
      .attributes = {{"ranks", int64_t{1}}},
      .infer = InferScaledScatterRows,
      .cost = ScaledScatterCost,
  };
}

}  // namespace moe::defs
