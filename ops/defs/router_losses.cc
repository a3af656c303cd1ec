// One router's balance loss and z-loss, over the rows whose mask is not 0. `counts` is that of
// count_choices for the whole batch, of which these rows may be a part: then the parts' losses add
// up to the batch's. With E experts, N = max(sum(counts) / top_k, 1) tokens, and p[t] the softmax
// of a row's logits, or its sigmoids over their sum:
//   balance = E * the sum over t and e of counts[e] / (top_k * N) * p[t, e] / N
//   z       = the sum over t of log(sum(exp(logits[t])))^2 / N
//   losses  = carry + weight * [balance, z]
// A masked row adds nothing, whatever its logits hold.
//
// router_losses_grad gives the gradient of the logits, with the counts held constant. A masked row
// gets exact zeros.

#include "ops/defs/emitter.h"
#include "ops/defs/ops.h"
#include "ops/defs/routing.h"
#include "ops/defs/rules.h"

namespace moe::defs {
namespace {

Status RequireRouter(const Signature& op) {
  const std::string score = op.attributes.String("score");
  MOE_REQUIRE(score == "softmax" || score == "sigmoid", "score is ", Quoted(score),
              ", expected softmax or sigmoid");
  MOE_REQUIRE(op.attributes.Int("top_k") >= 1 && op[0].dims[1] <= kMaxExperts,
              "top_k must be at least 1, and the experts at most ", kMaxExperts);
  MOE_RETURN_IF_ERROR(RequireVector("counts", op[1], op[0].dims[1]));
  MOE_RETURN_IF_ERROR(RequireSameRows("mask", op[2], op[0]));
  return op.has(3) ? RequireVector("the last operand", op[3], 2) : OkStatus();
}

OutputTypes InferRouterLosses(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequireRouter(op));
  return {{TensorType{DType::kF32, {2}}}};
}

OutputTypes InferRouterLossesGrad(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequireRouter(op));
  return {{op[0]}};
}

Status RouterLossesGradient(Emitter& emit) {
  const auto& [in, out, attributes] = emit.forward();
  const auto dlosses = emit.GradientOf(out[0]);
  emit.Contribute(in[3], dlosses);
  if (!emit.Wants(in[0])) return OkStatus();
  emit.Contribute(in[0],
                  emit.Apply("router_losses_grad", {in[0], in[1], in[2], dlosses}, attributes));
  return OkStatus();
}

}  // namespace

OpDef RouterLosses() {
  return {
      .name = "router_losses",
      .derived = true,
      .inputs =
          {
              {"logits", Element::kF32, 2},
              {"counts", Element::kF32, 1},
              {"mask", Element::kI32, 1},
              {.name = "carry", .element = Element::kF32, .rank = 1, .optional = true},
          },
      .outputs = {"losses"},
      .attributes = {{"top_k", int64_t{0}}, {"score", std::string("softmax")}, {"weight", 1.0}},
      .infer = InferRouterLosses,
      .gradient = RouterLossesGradient,
  };
}

OpDef RouterLossesGrad() {
  OpDef op = RouterLosses();
  op.name = "router_losses_grad";
  op.inputs.back() = {"dlosses", Element::kF32, 1};
  op.outputs = {"dlogits"};
  op.infer = InferRouterLossesGrad;
  op.gradient = nullptr;
  return op;
}

}  // namespace moe::defs
