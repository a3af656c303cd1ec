// The ids as `rank` numbers its own experts (see pick_ranks), and -1 for those of other ranks.

#include "ops/defs/ops.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  MOE_REQUIRE(op.attributes.Int("per_rank") >= 1, "per_rank must be at least 1");
  return {{op[0]}};
}

}  // namespace

OpDef OwnExperts() {
  return {
      .name = "own_experts",
      .derived = true,
      .inputs = {{"ids", Element::kI32, 2}, {"homes", Element::kI32, 1}},
      .outputs = {"own_ids"},
      .attributes = {{"rank", int64_t{0}}, {"per_rank", int64_t{0}}},
      .infer = Infer,
  };
}

}  // namespace moe::defs
