// Brings tokens to their experts: rows[r] = x[sources[r]], for the rows in use.

#include "ops/defs/ops.h"
#include "ops/defs/routing_operands.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequireSameRows("places", op[3], op[0]));
  return {{op[2].WithColumns(op.activation, op[0].dims[1])}};
}

Cost Estimate(const Problem& problem) {
  return {.bytes = problem.inputs[0].bytes() + problem.occupancy * problem.outputs[0].bytes()};
}

}  // namespace

OpDef EpDispatch() {
  return {
      .name = "ep_dispatch",
      .inputs =
          {
              {"x", Element::kActivation, 2},
              kOffsetsOperand,
              kSourcesOperand,
              kPlacesOperand,
          },
      .outputs = {"rows"},
      .infer = Infer,
      .cost = Estimate,
  };
}

}  // namespace moe::defs
