// The two sides of the up projection `weight`, in which a head has the rows K of its key and V of
// its value (see layout.h). For a latent c, q . (K c) = (K' q) . c, and V can wait for the sum.
//
// absorb_queries turns each head (q, rest) of the queries into (K' q, rest).
// expand_values turns each head x, a weighted sum of latents, into V x.

#include "ops/defs/latent/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes InferAbsorbed(const Signature& op) {
  MOE_ASSIGN_OR_RETURN(const int64_t heads, LatentHeadsIn(op.attributes, op[1].dims[0]));
  const int64_t rest = op[0].dims[1] / heads - op.attributes.Int("key_size");
  MOE_REQUIRE(op[0].dims[1] % heads == 0 && rest > 0, "q is ", op[0], ", expected ", heads,
              " heads of more than ", op.attributes.Int("key_size"));
  return {{op[0].WithColumns(op.activation, heads * (op[1].dims[1] + rest))}};
}

OutputTypes InferExpanded(const Signature& op) {
  MOE_ASSIGN_OR_RETURN(const int64_t heads, LatentHeadsIn(op.attributes, op[1].dims[0]));
  MOE_RETURN_IF_ERROR(RequireHeads("x", op[0], heads, op[1].dims[1]));
  return {{op[0].WithColumns(op.activation, heads * op.attributes.Int("value_size"))}};
}

// Each reads about half of the weight.
Cost Estimate(const Problem& problem) {
  const Tensor& weight = problem.inputs[1];
  return {.flops = 1.0 * problem.inputs[0].dims[0] * weight.dims.Count(),
          .bytes = OperandBytes(problem) - 0.5 * weight.bytes()};
}

}  // namespace

OpDef AbsorbQueries() {
  return {
      .name = "absorb_queries",
      .derived = true,
      .inputs = {{"q", Element::kActivation, 2}, {"weight", Element::kWeight, 2}},
      .outputs = {"y"},
      .attributes = LatentHeads().attributes,
      .infer = InferAbsorbed,
      .cost = Estimate,
  };
}

OpDef ExpandValues() {
  OpDef op = AbsorbQueries();
  op.name = "expand_values";
  op.inputs[0].name = "x";
  op.infer = InferExpanded;
  return op;
}

}  // namespace moe::defs
