// The gradient of slice's x, which has `columns` columns: dy from column `begin` on, amid zeros.

#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  const int64_t begin = op.attributes.Int("begin");
  const int64_t columns = op.attributes.Int("columns");
  MOE_REQUIRE(0 <= begin && begin < columns && op[0].dims[1] <= columns - begin, "dy is ", op[0],
              ", which does not fit from column ", begin, " of ", columns);
  return {{op[0].WithColumns(op.activation, columns)}};
}

}  // namespace

OpDef SliceGrad() {
  return {
      .name = "slice_grad",
      .derived = true,
      .inputs = {{"dy", Element::kActivation, 2}},
      .outputs = {"dx"},
      .attributes = {{"begin", int64_t{0}}, {"columns", int64_t{0}}},
      .infer = Infer,
  };
}

}  // namespace moe::defs
