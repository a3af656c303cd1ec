// The column-wise copy of the experts' rows, for scaled_weight_grad, which sums along them. Each
// expert's rows are cut into blocks of 128, and its last block is filled up with zero codes. So
// expert e's first block is the sum of ceil(rows / 128) over the experts before it. For row i of
// block b, and column k of x:
//   codes[b, k, i]  [blocks, K, 128]
//   scales[b, k]    [blocks, K]
// The blocks after the last expert's are not in use.
//
// That shape is no multiple of a symbol, so the attribute `rows` gives the most rows that there can
// be, and blocks = MostColumnBlocks(rows, experts). It may be left 0 if x's rows are fixed. Blocks
// that do not fit are dropped.
//
// With `sources`, row r is read from x[sources[r]]. Without offsets, the rows fall to `groups`
// experts in equal groups. With `expert_scales` [experts], a block takes its expert's scale.

#include "ops/defs/fp8/ops.h"
#include "ops/defs/fp8/rules.h"
#include "ops/defs/fp8/scaling.h"
#include "ops/defs/routing_operands.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes InferQuantiseColumns(const Signature& op) {
  MOE_ASSIGN_OR_RETURN(const DType format, InferFormat(op.attributes));
  MOE_ASSIGN_OR_RETURN(const TensorType rows, InferGroupedRows(op));
  MOE_ASSIGN_OR_RETURN(const int64_t experts, InferGroups(op, op.attributes.Int("groups")));
  if (op.has(3)) MOE_RETURN_IF_ERROR(RequireVector("expert_scales", op[3], experts));
  int64_t most = op.attributes.Int("rows");
  if (most == 0 && rows.symbol == Symbol::kNone) most = rows.dims[0];
  MOE_REQUIRE(most >= rows.dims[0], "rows is ", most, ", expected a bound on the rows of ", rows);
  const int64_t blocks = MostColumnBlocks(most, experts);
  return std::vector<TensorType>{{format, {blocks, rows.dims[1], kScaleBlock}},
                                 {DType::kF32, {blocks, rows.dims[1]}}};
}

Cost QuantiseColumnsCost(const Problem& problem) {
  return {.bytes = problem.occupancy * problem.outputs[0].bytes() *
                   (1 + SizeOf(problem.inputs[0].dtype))};
}

}  // namespace

OpDef QuantiseColumns() {
  return {
      .name = "quantise_columns",
      .derived = true,
      .inputs =
          {
              {"x", Element::kActivation, 2},
              kGroupOffsetsOperand,
              kOptionalSourcesOperand,
              kExpertScalesOperand,
          },
      .outputs = {"codes", "scales"},
      .attributes = {FormatAttribute(), {"rows", int64_t{0}}, {"groups", int64_t{1}}},
      .infer = InferQuantiseColumns,
      .cost = QuantiseColumnsCost,
  };
}

}  // namespace moe::defs
