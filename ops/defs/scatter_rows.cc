// Fills an exchange's blocks: rows[slots[t, k]] = x[t] for each slot of pick_ranks that is not -1.
// The other rows are not in use.

#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequireSameRows("slots", op[1], op[0]));
  return {
      {TensorType{op.activation, {op.attributes.Int("ranks"), op[0].dims[1]}, Symbol::kCapacity}}};
}

Cost Estimate(const Problem& problem) {
  const double copies = std::min(problem.inputs[1].dims[1], problem.attributes.Int("ranks"));
  return {.bytes = (1 + copies) * problem.inputs[0].bytes()};
}

}  // namespace

OpDef ScatterRows() {
  return {
      .name = "scatter_rows",
      .derived = true,
      .inputs = {{"x", Element::kActivation, 2}, {"slots", Element::kI32, 2}},
      .outputs = {"rows"},
      .attributes = {{"ranks", int64_t{1}}},
      .infer = Infer,
      .cost = Estimate,
  };
}

}  // namespace moe::defs
