// The recipes with one scale for each expert. All operands but x are f32 [experts].
//
// expert_amax       The largest finite magnitude among each expert's values, or 0. x is
//                   [experts, N, K] weights, or rows as quantise_columns takes them: by `offsets`
//                   and `sources`, or in `groups` equal groups.
// scales_from_amax  The scale of each amax in `format`. For delayed scaling, past[e] takes the
//                   place of amax[e] if it is above 0, and seen[e] is raised to amax[e].

#include "ops/defs/fp8/ops.h"
#include "ops/defs/fp8/rules.h"
#include "ops/defs/routing_operands.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes InferExpertAmax(const Signature& op) {
  const TensorType& x = op[0];
  if (x.dims.rank() == 3) {
    MOE_REQUIRE(IsFloat(x.dtype) && !IsFp8(x.dtype) && x.symbol == Symbol::kNone, "x is ", x,
                ", expected weights that are not quantised");
    MOE_REQUIRE(!op.has(1) && !op.has(2), "weights take neither offsets nor sources");
    return {{TensorType{DType::kF32, {x.dims[0]}}}};
  }
  MOE_REQUIRE(x.dims.rank() == 2 && x.dtype == op.activation, "x is ", x,
              ", expected rows of activations, or weights");
  MOE_RETURN_IF_ERROR(InferGroupedRows(op).status());
  MOE_ASSIGN_OR_RETURN(const int64_t experts, InferGroups(op, op.attributes.Int("groups")));
  return {{TensorType{DType::kF32, {experts}}}};
}

OutputTypes InferScalesFromAmax(const Signature& op) {
  MOE_RETURN_IF_ERROR(InferFormat(op.attributes).status());
  MOE_REQUIRE(op[0].symbol == Symbol::kNone, "amax is ", op[0], ", expected a fixed length");
  if (op.has(1)) MOE_RETURN_IF_ERROR(RequireType("past", op[1], op[0]));
  if (op.has(2)) MOE_RETURN_IF_ERROR(RequireType("seen", op[2], op[0]));
  return {{op[0]}};
}

}  // namespace

OpDef ExpertAmax() {
  return {
      .name = "expert_amax",
      .derived = true,
      .inputs = {{"x", Element::kAny, kAnyRank}, kGroupOffsetsOperand, kOptionalSourcesOperand},
      .outputs = {"amax"},
      .attributes = {{"groups", int64_t{1}}},
      .infer = InferExpertAmax,
  };
}

OpDef ScalesFromAmax() {
  return {
      .name = "scales_from_amax",
      .derived = true,
      .inputs =
          {
              {"amax", Element::kF32, 1},
              {.name = "past", .element = Element::kF32, .rank = 1, .optional = true},
              {.name = "seen",
               .element = Element::kF32,
               .rank = 1,
               .optional = true,
               .updated = true,
               .counter = true},
          },
      .outputs = {"scales"},
      .attributes = {FormatAttribute()},
      .infer = InferScalesFromAmax,
  };
}

}  // namespace moe::defs
