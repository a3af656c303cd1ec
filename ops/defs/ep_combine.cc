// Brings the experts' rows back: y[t] = sum over k of weights[t, k] * rows[places[t, k]], in f32
// and in the order of k. A slot without a row adds nothing.

#include "ops/defs/ops.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  const TensorType& places = op[2];
  MOE_REQUIRE(op[1].SameRows(places) && op[1].dims == places.dims, "weights are ", op[1],
              " but places are ", places);
  MOE_REQUIRE(op[0].symbol == places.symbol && op[0].dims[0] == places.dims.Count(), "rows are ",
              op[0], ", expected one for each of the places ", places);
  return {{places.WithColumns(op.activation, op[0].dims[1])}};
}

}  // namespace

OpDef EpCombine() {
  return {
      .name = "ep_combine",
      .inputs =
          {
              {"rows", Element::kActivation, 2},
              {"weights", Element::kF32, 2},
              {.name = "places", .element = Element::kI32, .rank = 2, .routing_handle = true},
          },
      .outputs = {"y"},
      .infer = Infer,
  };
}

}  // namespace moe::defs
