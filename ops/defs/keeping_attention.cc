// attention that also gives what its gradient needs: log_sums[t, head] is the log of the sum of
// exp(scale * q . k) over the keys that the row sees, and of exp(sink).

#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes InferKeepingAttention(const Signature& op) {
  MOE_ASSIGN_OR_RETURN(std::vector<TensorType> types, FindOp("attention")->infer(op));
  types.push_back(op[0].WithColumns(DType::kF32, op[0].dims[1] / op.attributes.Int("head_size")));
  return types;
}

}  // namespace

OpDef KeepingAttention() {
  OpDef op = Attention();
  op.name = "keeping_attention";
  op.derived = true;
  op.outputs.emplace_back("log_sums");
  op.infer = InferKeepingAttention;
  op.gradient = nullptr;
  return op;
}

}  // namespace moe::defs
