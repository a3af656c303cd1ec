// y[i] = x[indices[i]]. Every index names a live row.

#include "ops/defs/ops.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  return {{op[1].WithColumns(op.activation, op[0].dims[1])}};
}

Cost Estimate(const Problem& problem) { return {.bytes = 2.0 * problem.outputs[0].bytes()}; }

}  // namespace

OpDef TakeRows() {
  return {
      .name = "take_rows",
      .derived = true,
      .inputs = {{"x", Element::kActivation, 2}, {"indices", Element::kI32, 1}},
      .outputs = {"y"},
      .infer = Infer,
      .cost = Estimate,
  };
}

}  // namespace moe::defs
