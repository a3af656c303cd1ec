// route, and quantise_rows of the tokens x to E4M3, in one pass. It has route's operands and then
// x, and route's results and then the codes and the scales.

#include "ops/defs/fp8/ops.h"
#include "ops/defs/fp8/rules.h"
#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes InferRouteQuantise(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequireSameRows("x", op[4], op[0]));
  MOE_ASSIGN_OR_RETURN(std::vector<TensorType> types, InferRoute(op, op[0], 1));
  for (const TensorType& type : QuantisedRows(op[4], DType::kE4M3)) types.push_back(type);
  return types;
}

}  // namespace

OpDef RouteQuantise() {
  OpDef op = Route();
  op.name = "route_quantise";
  op.derived = true;
  op.inputs.push_back({"x", Element::kActivation, 2});
  op.outputs.insert(op.outputs.end(), {"codes", "scales"});
  op.infer = InferRouteQuantise;
  op.gradient = nullptr;
  return op;
}

}  // namespace moe::defs
