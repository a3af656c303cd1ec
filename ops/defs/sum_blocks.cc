// y = the sum of the `blocks` equal runs of rows of x, in f32 and in order.

#include "ops/defs/ops.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  const int64_t blocks = op.attributes.Int("blocks");
  const TensorType& x = op[0];
  MOE_REQUIRE(
      IsFloat(x.dtype) && x.symbol == Symbol::kNone && blocks >= 1 && x.dims[0] % blocks == 0,
      "x is ", x, ", expected ", blocks, " fixed blocks of floats");
  return {{TensorType{x.dtype, {x.dims[0] / blocks, x.dims[1]}}}};
}

}  // namespace

OpDef SumBlocks() {
  return {
      .name = "sum_blocks",
      .derived = true,
      .inputs = {{"x", Element::kAny, 2}},
      .outputs = {"y"},
      .attributes = {{"blocks", int64_t{0}}},
      .infer = Infer,
  };
}

}  // namespace moe::defs
