// Picks a token for each row of logits, by that row's SamplingSettings. A NaN counts as -infinity,
// and the lower id wins a tie. A row whose largest logit is not finite gives -1. At temperature 0
// it takes the largest. Otherwise, with z = (logit - largest) / temperature:
//   top_k  keeps the tokens whose logit is at least the k-th largest
//   top_p  then keeps those at or above the highest logit at which their share of the kept exp(z)
//          reaches top_p
// and the kept token with the largest z + GumbelNoise wins.

#include "ops/defs/ops.h"
#include "ops/defs/sampling.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  MOE_REQUIRE(op[1] == op[0].WithColumns(DType::kI32, kSamplingWords), "settings are ", op[1],
              ", which does not fit the logits ", op[0]);
  return {{TensorType{DType::kI32, {op[0].dims[0]}, op[0].symbol}}};
}

}  // namespace

OpDef Sample() {
  return {
      .name = "sample",
      .derived = true,
      .inputs = {{"logits", Element::kF32, 2}, {"settings", Element::kI32, 2}},
      .outputs = {"tokens"},
      .infer = Infer,
  };
}

}  // namespace moe::defs
