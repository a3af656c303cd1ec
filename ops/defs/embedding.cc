// rows[t] = scale * table[ids[t]]. An id outside the table gives zeros.

#include "ops/defs/ops.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  return {{op[0].WithColumns(op.activation, op[1].dims[1])}};
}

Cost Estimate(const Problem& problem) { return {.bytes = 2.0 * problem.outputs[0].bytes()}; }

}  // namespace

OpDef Embedding() {
  return {
      .name = "embedding",
      .inputs = {{"ids", Element::kI32, 1}, {"table", Element::kWeight, 2}},
      .outputs = {"rows"},
      .attributes = {{"scale", 1.0}},
      .infer = Infer,
      .cost = Estimate,
  };
}

}  // namespace moe::defs
