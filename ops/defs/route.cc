// Chooses top_k distinct experts for each token, best first, and their mixing weights.
//   score    softmax or sigmoid of the logits
//   choice   by the logit, or by score + bias when there is a bias; the lower id wins a tie, and a
//            NaN ranks as -infinity
//   groups   the experts form `groups` equal runs, and only the `top_groups` best are open to the
//            choice. A group ranks as its best expert does, or with `group_score` best_two by the
//            sum of its two largest score + bias. Experts then rank by score even without a bias
//   weights  the chosen scores, without the bias, over their sum if `renormalise`, times `scale`
// `replay` dictates the ids (held within range); the weights still come from the logits.
// non_finite[0] grows by the number of rows with a logit that is not finite.

#include "ops/defs/emitter.h"
#include "ops/defs/ops.h"
#include "ops/defs/routing.h"
#include "ops/defs/rules.h"

namespace moe {

RouteOptions RouteOptionsOf(const Attributes& attributes) {
  return {.top_k = static_cast<int>(attributes.Int("top_k")),
          .sigmoid = attributes.String("score") == "sigmoid",
          .renormalise = attributes.Bool("renormalise"),
          .scale = static_cast<float>(attributes.Float("scale")),
          .groups = static_cast<int>(attributes.Int("groups")),
          .top_groups = static_cast<int>(attributes.Int("top_groups")),
          .best_two = attributes.String("group_score") == "best_two"};
}

namespace defs {
namespace {

// The bias only steers the choice, so it has no gradient.
Status Gradient(Emitter& emit) {
  const auto& [in, out, attributes] = emit.forward();
  if (!emit.Wants(in[0])) return OkStatus();
  emit.Contribute(in[0],
                  emit.Apply("route_grad", {emit.GradientOf(out[1]), in[0], out[0]}, attributes));
  return OkStatus();
}

Status RequireGroups(const Attributes& attributes, int64_t experts) {
  const int64_t groups = attributes.Int("groups");
  const int64_t top_groups = attributes.Int("top_groups");
  const std::string score = attributes.String("group_score");
  MOE_REQUIRE(groups >= 1 && groups <= kMaxExpertGroups && experts % groups == 0, "groups is ",
              groups, ", expected at most ", kMaxExpertGroups, " and a divisor of the ", experts,
              " experts");
  MOE_REQUIRE(top_groups >= 1 && top_groups <= groups, "top_groups is ", top_groups,
              ", expected 1 to ", groups);
  MOE_REQUIRE(attributes.Int("top_k") <= experts / groups * top_groups, "top_k is ",
              attributes.Int("top_k"), ", but ", top_groups, " groups hold only ",
              experts / groups * top_groups, " experts");
  MOE_REQUIRE(score == "best" || score == "best_two", "group_score is ", Quoted(score),
              ", expected best or best_two");
  MOE_REQUIRE(score == "best" || experts >= 2 * groups,
              "group_score is best_two, but a group has one expert");
  return OkStatus();
}

}  // namespace

std::vector<AttributeDef> RouteAttributes() {
  return {{"top_k", int64_t{0}},
          {"score", std::string("softmax")},
          {"renormalise", true},
          {"scale", 1.0},
          {"groups", int64_t{1}},
          {"top_groups", int64_t{1}},
          {"group_score", std::string("best")}};
}

OutputTypes InferRoute(const Signature& op, const TensorType& logits, int bias) {
  const int64_t experts = logits.dims[1];
  const int64_t top_k = op.attributes.Int("top_k");
  const std::string score = op.attributes.String("score");
  MOE_REQUIRE(experts <= kMaxExperts, experts, " experts are more than the limit of ", kMaxExperts);
  MOE_REQUIRE(top_k >= 1 && top_k <= experts && top_k <= kMaxTopK, "top_k is ", top_k,
              ", expected 1 to ", std::min<int64_t>(experts, kMaxTopK), " with ", experts,
              " experts");
  MOE_REQUIRE(score == "softmax" || score == "sigmoid", "score is ", Quoted(score),
              ", expected softmax or sigmoid");
  MOE_RETURN_IF_ERROR(RequireGroups(op.attributes, experts));
  const TensorType ids = logits.WithColumns(DType::kI32, top_k);
  if (op.has(bias)) MOE_RETURN_IF_ERROR(RequireVector("bias", op[bias], experts));
  MOE_REQUIRE(!op.has(bias + 1) || op[bias + 1] == ids, "replay is ", op[bias + 1], ", expected ",
              ids);
  if (op.has(bias + 2)) MOE_RETURN_IF_ERROR(RequireVector("non_finite", op[bias + 2], 1));
  return std::vector{ids, logits.WithColumns(DType::kF32, top_k)};
}

OpDef Route() {
  return {
      .name = "route",
      .inputs =
          {
              {"logits", Element::kF32, 2},
              {.name = "bias", .element = Element::kF32, .rank = 1, .optional = true},
              {.name = "replay", .element = Element::kI32, .rank = 2, .optional = true},
              {.name = "non_finite",
               .element = Element::kI64,
               .rank = 1,
               .optional = true,
               .updated = true,
               .counter = true},
          },
      .outputs = {"ids", "weights"},
      .attributes = RouteAttributes(),
      .infer = [](const Signature& op) { return InferRoute(op, op[0], 1); },
      .gradient = Gradient,
  };
}

}  // namespace defs
}  // namespace moe
