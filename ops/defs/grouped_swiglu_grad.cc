// grouped_input_grad, then routed_swiglu_grad.

#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes InferGroupedSwigluGrad(const Signature& op) {
  return std::vector{op[2], op[2].WithColumns(op.activation, op[2].dims[1] / 2),
                     op[2].WithColumns(DType::kF32, 1)};
}

}  // namespace

OpDef GroupedSwigluGrad() {
  OpDef op = RoutedSwigluGrad();
  op.name = "grouped_swiglu_grad";
  op.inputs.insert(op.inputs.begin() + 1, {"w_out", Element::kWeight, 3});
  op.infer = InferGroupedSwigluGrad;
  op.cost = GroupedProductCost;
  return op;
}

}  // namespace moe::defs
