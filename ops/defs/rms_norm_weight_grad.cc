// The gradient of rms_norm's weight, which is `length` long: the sum of
// dy * x / sqrt(mean(x^2) + epsilon) over every run of the live rows, in f32.

#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  const int64_t length = op.attributes.Int("length");
  const TensorType weight{DType::kF32, {length}};
  MOE_REQUIRE(length >= 1, "length is ", length, ", expected at least 1");
  MOE_RETURN_IF_ERROR(RequireType("x", op[1], op[0]));
  MOE_RETURN_IF_ERROR(RequireNormWeight(weight, op[0].dims[1], op.attributes.Float("epsilon")));
  return {{weight}};
}

}  // namespace

OpDef RmsNormWeightGrad() {
  return {
      .name = "rms_norm_weight_grad",
      .derived = true,
      .inputs = {{"dy", Element::kActivation, 2}, {"x", Element::kActivation, 2}},
      .outputs = {"dweight"},
      .attributes = {{"length", int64_t{0}}, {"epsilon", 1e-6}},
      .infer = Infer,
  };
}

}  // namespace moe::defs
