// Adds up what the ranks sent back: y[t] = sum over k of rows[slots[t, k]], in f32 and in the order
// of k. A slot of -1 adds nothing.

#include "ops/defs/ops.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  MOE_REQUIRE(IsFloat(op[0].dtype), "rows are ", op[0], ", expected floats");
  return {{op[1].WithColumns(op[0].dtype, op[0].dims[1])}};
}

Cost Estimate(const Problem& problem) {
  const Tensor& y = problem.outputs[0];
  return {.bytes =
              static_cast<double>(y.bytes() + std::min(problem.inputs[0].bytes(),
                                                       problem.inputs[1].dims[1] * y.bytes()))};
}

}  // namespace

OpDef SumRows() {
  return {
      .name = "sum_rows",
      .derived = true,
      .inputs = {{"rows", Element::kAny, 2}, {"slots", Element::kI32, 2}},
      .outputs = {"y"},
      .infer = Infer,
      .cost = Estimate,
  };
}

}  // namespace moe::defs
