// grouped_swiglu that also gives the product before its activation, which the backward pass keeps.

#include "ops/defs/ops.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  MOE_ASSIGN_OR_RETURN(std::vector<TensorType> types, FindOp("grouped_swiglu")->infer(op));
  types.push_back(types[0].WithColumns(op.activation, op[1].dims[1]));
  return types;
}

}  // namespace

OpDef KeepingSwiglu() {
  OpDef op = GroupedSwiglu();
  op.name = "keeping_swiglu";
  op.outputs.emplace_back("kept");
  op.infer = Infer;
  return op;
}

}  // namespace moe::defs
