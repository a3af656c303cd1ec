// Weights [experts, out, in] are also [experts * slices, out / slices, in]. Under these offsets
// each expert's rows go to its slice number `slice`, and its other slices get none. So a grouped
// product computes one slice of its columns:
//   spread[i] = offsets[(i + slices - 1 - slice) / slices]

#include "ops/defs/ops.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  const int64_t slices = op.attributes.Int("slices");
  const int64_t slice = op.attributes.Int("slice");
  MOE_REQUIRE(slice >= 0 && slice < slices, "slice is ", slice, ", expected 0 to ", slices - 1);
  return {{TensorType{DType::kI32, {(op[0].dims[0] - 1) * slices + 1}}}};
}

}  // namespace

OpDef SpreadOffsets() {
  return {
      .name = "spread_offsets",
      .derived = true,
      .inputs = {{"offsets", Element::kI32, 1}},
      .outputs = {"spread"},
      .attributes = {{"slices", int64_t{1}}, {"slice", int64_t{0}}},
      .infer = Infer,
  };
}

}  // namespace moe::defs
