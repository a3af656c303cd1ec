// Takes x's live elements as rows of `columns`, in `groups` equal groups, and gives the first row
// of each group and then the number of rows. It reads none of the elements.

#include "ops/defs/einsum/ops.h"
#include "ops/defs/rules.h"

namespace moe {
namespace {

OutputTypes InferEvenOffsets(const Signature& op) {
  const int64_t groups = op.attributes.Int("groups"), columns = op.attributes.Int("columns");
  const int64_t count = op[0].dims.Count();
  MOE_REQUIRE(groups >= 1 && groups <= matmul::kMaxGroups, "groups is ", groups, ", expected 1 to ",
              matmul::kMaxGroups);
  MOE_REQUIRE(columns >= 1 && count % groups == 0 && count / groups % columns == 0, "x is ", op[0],
              ", expected ", groups, " equal groups of rows of ", columns);
  return {{TensorType{DType::kI32, {groups + 1}}}};
}

Cost EvenOffsetsCost(const Problem& problem) { return {.bytes = 1.0 * problem.outputs[0].bytes()}; }

}  // namespace

StatusOr<int64_t> einsum::OffsetsDivisor(const Problem& problem) {
  const int64_t columns = problem.attributes.Int("columns");
  const int64_t rows = problem.inputs[0].dims.Count() / columns;
  MOE_REQUIRE(rows <= matmul::kMaxSize, "x has ", rows, " rows of ", columns, ", expected at most ",
              matmul::kMaxSize);
  return problem.attributes.Int("groups") * columns;
}

OpDef defs::EvenOffsets() {
  return {
      .name = einsum::kEvenOffsets,
      .inputs = {{"x", Element::kAny, kAnyRank}},
      .outputs = {"offsets"},
      .attributes = {{"groups", int64_t{1}}, {"columns", int64_t{1}}},
      .infer = InferEvenOffsets,
      .cost = EvenOffsetsCost,
  };
}

}  // namespace moe
