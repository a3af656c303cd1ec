// Sends each choice of an expert to one of the slots that hold it. A row of `replicas` has their
// count and then the slots, and token t takes number t % count. An id outside the table, or one
// whose count does not fit its row, gives -1.

#include "ops/defs/ops.h"

namespace moe::defs {
namespace {

OutputTypes InferPickReplicas(const Signature& op) {
  MOE_REQUIRE(op[1].symbol == Symbol::kNone && op[1].dims[1] >= 2, "replicas is ", op[1],
              ", expected a count and at least one slot for each expert");
  return {{op[0]}};
}

}  // namespace

OpDef PickReplicas() {
  return {
      .name = "pick_replicas",
      .derived = true,
      .inputs = {{"ids", Element::kI32, 2}, {"replicas", Element::kI32, 2}},
      .outputs = {"slots"},
      .infer = InferPickReplicas,
  };
}

}  // namespace moe::defs
