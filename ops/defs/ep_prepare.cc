// Turns each token's expert ids into the routing handle, by a stable sort of the (token, slot)
// pairs by expert. A pair whose id is outside [0, experts) gets no row.
//   offsets[e]    the first row of expert e; offsets[experts] counts the rows in use
//   sources[r]    the token of row r, for the rows in use
//   places[t, k]  the row of token t's slot k, or -1

#include "ops/defs/ops.h"
#include "ops/defs/routing.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  const int64_t experts = op.attributes.Int("experts");
  MOE_REQUIRE(experts >= 1 && experts <= kMaxExperts, "experts is ", experts, ", expected 1 to ",
              kMaxExperts);
  const TensorType& ids = op[0];
  MOE_REQUIRE(ids.dims[1] <= kMaxTopK, "ids is ", ids, ", expected at most ", kMaxTopK, " columns");
  return std::vector<TensorType>{
      {DType::kI32, {experts + 1}}, {DType::kI32, {ids.dims.Count()}, ids.symbol}, ids};
}

}  // namespace

OpDef EpPrepare() {
  return {
      .name = "ep_prepare",
      .inputs = {{"ids", Element::kI32, 2}},
      .outputs = {"offsets", "sources", "places"},
      .attributes = {{"experts", int64_t{0}}},
      .infer = Infer,
  };
}

}  // namespace moe::defs
