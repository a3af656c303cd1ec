// The sizes of a step that only the device knows. Operands marked "size" are not read.
//
// locate_rows lays a batch's sequences end to end. Sequence s has n = new_tokens[s] rows, which is
// held to what `rows` (size) has left and to what its share of `page_table` (size) can address. Its
// length is held from n to that too.
//   positions[r]     length - n, and on up to length - 1
//   table_starts[r]  s times the entries that each sequence has
//   sequences[s]     (first row, n), or (0, 0) when n is 0
//   totals           the rows, and the sequences up to the last that has any
//
// live_counts gives a count for each Symbol: the size of the operand of that name, and for the
// tokens and the sequences their `totals`, if given. A chunk has those of the tokens that fall in
// it.

#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes InferLocateRows(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequireType("lengths", op[2], op[1]));
  return std::vector{op[0], op[0], op[1].WithColumns(DType::kI32, 2), TensorType{DType::kI32, {2}}};
}

OutputTypes InferLiveCounts(const Signature& op) {
  if (op.has(5)) MOE_RETURN_IF_ERROR(RequireVector("totals", op[5], 2));
  return {{TensorType{DType::kI32, {kSymbolCount}}}};
}

OperandDef IndexList(std::string_view name) { return {name, Element::kI32, 1}; }

}  // namespace

OpDef LocateRows() {
  return {
      .name = "locate_rows",
      .derived = true,
      .inputs = {IndexList("rows"), IndexList("new_tokens"), IndexList("lengths"),
                 IndexList("page_table")},
      .outputs = {"positions", "table_starts", "sequences", "totals"},
      .infer = InferLocateRows,
      .cost = [](const Problem&) { return Cost{}; },
  };
}

OpDef LiveCounts() {
  return {
      .name = "live_counts",
      .derived = true,
      .inputs =
          {
              IndexList("tokens"),
              IndexList("capacity"),
              IndexList("outputs"),
              IndexList("pages"),
              IndexList("table_entries"),
              {.name = "totals", .element = Element::kI32, .rank = 1, .optional = true},
          },
      .outputs = {"counts"},
      .infer = InferLiveCounts,
      .cost = [](const Problem&) { return Cost{}; },
  };
}

}  // namespace moe::defs
