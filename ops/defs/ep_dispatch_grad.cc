// Brings the gradients of the experts' rows back to their tokens.
//   dx[t]           the sum over k of rows[places[t, k]], in f32 and in the order of k
//   dweights[t, k]  row_scalars[places[t, k]]
// A slot without a row adds nothing, and its weight's gradient is 0.

#include "ops/defs/ops.h"
#include "ops/defs/routing_operands.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  const TensorType& places = op[2];
  MOE_RETURN_IF_ERROR(RequireRowForEachPlace("rows", op[0], places));
  MOE_RETURN_IF_ERROR(RequireType("row_scalars", op[1], op[0].WithColumns(DType::kF32, 1)));
  return std::vector{places.WithColumns(op.activation, op[0].dims[1]),
                     places.WithColumns(DType::kF32, places.dims[1])};
}

}  // namespace

OpDef EpDispatchGrad() {
  return {
      .name = "ep_dispatch_grad",
      .derived = true,
      .inputs =
          {
              {"rows", Element::kActivation, 2},
              {"row_scalars", Element::kF32, 2},
              kPlacesOperand,
          },
      .outputs = {"dx", "dweights"},
      .infer = Infer,
      .cost = EpCombine().cost,
  };
}

}  // namespace moe::defs
