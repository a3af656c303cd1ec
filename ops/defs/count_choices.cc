// counts[e] is the number of ids that are e, in the rows whose mask is not 0. Sharding sums it over
// the ranks.

#include "ops/defs/ops.h"
#include "ops/defs/routing.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes InferCountChoices(const Signature& op) {
  const int64_t experts = op.attributes.Int("experts");
  MOE_REQUIRE(experts >= 1 && experts <= kMaxExperts, "experts is ", experts, ", expected 1 to ",
              kMaxExperts);
  MOE_RETURN_IF_ERROR(RequireSameRows("mask", op[1], op[0]));
  return {{TensorType{DType::kF32, {experts}}}};
}

}  // namespace

OpDef CountChoices() {
  return {
      .name = "count_choices",
      .derived = true,
      .inputs = {{"ids", Element::kI32, 2}, {"mask", Element::kI32, 1}},
      .outputs = {"counts"},
      .attributes = {{"experts", int64_t{0}}},
      .infer = InferCountChoices,
  };
}

}  // namespace moe::defs
