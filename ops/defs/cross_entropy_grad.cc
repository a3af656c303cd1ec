// The gradient of cross_entropy's logits: dloss / max(count, 1) times exp(logits[t] - log_sums[t]),
// less 1 at the target. A row that does not count gets exact zeros, whatever its logits hold.

#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequireVector("dloss", op[0], 1));
  MOE_RETURN_IF_ERROR(RequireType("log_sums", op[1], op[2].WithColumns(DType::kF32, 1)));
  MOE_RETURN_IF_ERROR(RequireSameRows("targets", op[3], op[2]));
  MOE_RETURN_IF_ERROR(RequireVector("count", op[4], 1));
  return {{op[2]}};
}

}  // namespace

OpDef CrossEntropyGrad() {
  return {
      .name = "cross_entropy_grad",
      .derived = true,
      .inputs =
          {
              {"dloss", Element::kF32, 1},
              {"log_sums", Element::kF32, 2},
              {"logits", Element::kF32, 2},
              {"targets", Element::kI32, 1},
              {"count", Element::kI32, 1},
          },
      .outputs = {"dlogits"},
      .infer = Infer,
  };
}

}  // namespace moe::defs
