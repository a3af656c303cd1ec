// The middle of the experts' backward pass. `g` is the gradient that swiglu(x) would have if all
// mixing weights were 1. For the row r of each slot that has one, with w the slot's weight:
//   dx[r]           swiglu_grad(w * g[r], x[r])
//   weighted[r]     w * swiglu(x[r]), the operand of the gradient of the second product's weights
//   row_scalars[r]  the product of g[r] and swiglu(x[r]) in f32, which is the gradient of w
// So the experts' results, the largest values of the layer, need not be kept.

#include "ops/defs/ops.h"
#include "ops/defs/routing_operands.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  const TensorType& g = op[0];
  const TensorType& places = op[5];
  MOE_RETURN_IF_ERROR(RequireRowForEachPlace("g", g, places));
  MOE_RETURN_IF_ERROR(RequireType("x", op[1], g.WithColumns(op.activation, 2 * g.dims[1])));
  MOE_RETURN_IF_ERROR(
      RequireType("weights", op[2], places.WithColumns(DType::kF32, places.dims[1])));
  return std::vector{op[1], g, g.WithColumns(DType::kF32, 1)};
}

}  // namespace

OpDef RoutedSwigluGrad() {
  return {
      .name = "routed_swiglu_grad",
      .derived = true,
      .inputs =
          {
              {"g", Element::kActivation, 2},
              {"x", Element::kActivation, 2},
              {"weights", Element::kF32, 2},
              kOffsetsOperand,
              kSourcesOperand,
              kPlacesOperand,
          },
      .outputs = {"dx", "weighted", "row_scalars"},
      .attributes = GluAttributes(),
      .infer = Infer,
  };
}

}  // namespace moe::defs
