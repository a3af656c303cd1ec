// The gradient of route's logits, from that of its mixing weights. The choice is not made again:
// `ids` are those of the forward pass (held within range), so a near tie cannot fall the other way.
// With s the scores, and for each slot k
//   p[k] = s[ids[k]], over the sum of the chosen scores if `renormalise`
//   g[k] = scale * p[k] * dweights[k], or if `renormalise`
//          scale * p[k] * (the sum over j of p[j] * (dweights[k] - dweights[j]))
// the logit ids[k] gets g[k], times 1 - s[ids[k]] for a sigmoid. A softmax that is not renormalised
// also takes s[e] times the sum of g from every logit e; renormalising cancels that term.

#include "ops/defs/ops.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

OutputTypes Infer(const Signature& op) {
  const TensorType& logits = op[1];
  // The results of route, had it been given these logits alone.
  const std::optional<TensorType> left_out[3];
  MOE_ASSIGN_OR_RETURN(const std::vector<TensorType> routed,
                       InferRoute({left_out, op.attributes, op.activation}, logits, 0));
  MOE_RETURN_IF_ERROR(RequireType("ids", op[2], routed[0]));
  MOE_RETURN_IF_ERROR(RequireType("dweights", op[0], routed[1]));
  return {{logits}};
}

}  // namespace

OpDef RouteGrad() {
  return {
      .name = "route_grad",
      .derived = true,
      .inputs =
          {
              {"dweights", Element::kF32, 2},
              {"logits", Element::kF32, 2},
              {"ids", Element::kI32, 2},
          },
      .outputs = {"dlogits"},
      .attributes = RouteAttributes(),
      .infer = Infer,
  };
}

}  // namespace moe::defs
