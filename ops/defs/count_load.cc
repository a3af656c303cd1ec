// load[e] grows by the number of ids that are e. Ids outside the table are not counted.

#include "ops/defs/ops.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  MOE_REQUIRE(op[1].symbol == Symbol::kNone, "load is ", op[1], ", expected a fixed length");
  return std::vector<TensorType>{};
}

}  // namespace

OpDef CountLoad() {
  return {
      .name = "count_load",
      .derived = true,
      .inputs =
          {
              {"ids", Element::kI32, 2},
              {.name = "load",
               .element = Element::kI64,
               .rank = 1,
               .updated = true,
               .counter = true},
          },
      .infer = Infer,
  };
}

}  // namespace moe::defs
