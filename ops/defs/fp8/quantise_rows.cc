// Quantises each row in blocks of 128 values, of which the last may be short.
//   codes   [rows, K]
//   scales  [rows, ceil(K / 128)]
// With `offsets`, only the rows from offsets[0] up to offsets[experts] are in use. With `sources`
// too, row r is read from x[sources[r]].
//
// With `expert_scales` [experts], every block of a row takes the scale of the row's expert. Without
// offsets, the rows then fall to the experts in equal groups, and several need fixed rows.

#include "ops/defs/fp8/ops.h"
#include "ops/defs/fp8/rules.h"
#include "ops/defs/routing_operands.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes InferQuantiseRows(const Signature& op) {
  MOE_ASSIGN_OR_RETURN(const DType format, InferFormat(op.attributes));
  MOE_ASSIGN_OR_RETURN(const TensorType rows, InferGroupedRows(op));
  if (op.has(3)) {
    MOE_ASSIGN_OR_RETURN(const int64_t experts, InferGroups(op, op[3].dims[0]));
    MOE_RETURN_IF_ERROR(RequireVector("expert_scales", op[3], experts));
  }
  return QuantisedRows(rows, format);
}

}  // namespace

OpDef QuantiseRows() {
  return {
      .name = "quantise_rows",
      .derived = true,
      .inputs =
          {
              {"x", Element::kActivation, 2},
              kGroupOffsetsOperand,
              kOptionalSourcesOperand,
              kExpertScalesOperand,
          },
      .outputs = {"codes", "scales"},
      .attributes = {FormatAttribute()},
      .infer = InferQuantiseRows,
  };
}

}  // namespace moe::defs
