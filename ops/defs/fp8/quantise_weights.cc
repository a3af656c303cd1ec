// Quantises [experts, N, K] weights to E4M3, in blocks of 128 x 128 that may be short at the edges.
//   codes   [experts, N, K]
//   scales  [experts, ceil(N / 128), ceil(K / 128)]
// `transposed` swaps the last two axes of both results. With `expert_scales` [experts], every block
// takes its expert's scale.

#include "ops/defs/fp8/ops.h"
#include "ops/defs/fp8/rules.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes InferQuantiseWeights(const Signature& op) {
  MOE_REQUIRE(!IsFp8(op[0].dtype), "weights are ", op[0], ", which is quantised already");
  Dims dims = op[0].dims;
  if (op.has(1)) MOE_RETURN_IF_ERROR(RequireVector("expert_scales", op[1], dims[0]));
  if (op.attributes.Bool("transposed")) std::swap(dims[1], dims[2]);
  return QuantisedWeights(dims);
}

}  // namespace

OpDef QuantiseWeights() {
  return {
      .name = "quantise_weights",
      .derived = true,
      .inputs = {{"weights", Element::kWeight, 3}, kExpertScalesOperand},
      .outputs = {"codes", "scales"},
      .attributes = {{"transposed", false}},
      .infer = InferQuantiseWeights,
  };
}

}  // namespace moe::defs
