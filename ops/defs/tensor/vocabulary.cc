// A vocabulary that is cut into shards of `width` ids, one for each rank of a team.
//
// own_ids numbers the `count` ids from `first` on from 0, and gives -1 for all others.
//
// join_losses completes the cross entropy from what head_loss gives for each shard: the sum of
// their losses, and their log-sums side by side. For a row whose target is within `vocabulary`:
//   log_sums[t] = log(sum(exp(shard_log_sums[t]))), and 0 for the other rows
//   loss = shard_losses + the sum of log_sums[t] - shard_log_sums[t, targets[t] / width] over those
//          rows / max(count, 1)

#include "ops/defs/emitter.h"
#include "ops/defs/rules.h"
#include "ops/defs/tensor/ops.h"

namespace moe::defs {
namespace {

OutputTypes InferJoinLosses(const Signature& op) {
  MOE_RETURN_IF_ERROR(RequireVector("shard_losses", op[0], 1));
  MOE_RETURN_IF_ERROR(RequireSameRows("targets", op[2], op[1]));
  MOE_RETURN_IF_ERROR(RequireVector("count", op[3], 1));
  const int64_t width = op.attributes.Int("width");
  const int64_t vocabulary = op.attributes.Int("vocabulary");
  MOE_REQUIRE(width >= 1 && vocabulary <= width * op[1].dims[1], "a vocabulary of ", vocabulary,
              " does not fit in ", op[1].dims[1], " shards of ", width);
  return std::vector{op[0], op[1].WithColumns(DType::kF32, 1)};
}

// Takes head_loss, its two collectives and this op as one unit: given the log-sums of the whole
// vocabulary, the gradient of a shard's logits needs nothing more from the others.
Status JoinLossesGradient(Emitter& emit) {
  const auto& [in, out, attributes] = emit.forward();
  if (emit.GradientOf(out[1]) != Emitter::kNone) return Unsupported("log_sums has none");
  const auto sum = emit.Producer(in[0], "all_reduce");
  const auto head = sum ? emit.Producer(sum->inputs[0], "head_loss") : std::nullopt;
  if (!head) return Unsupported("its losses must come from head_loss and all_reduce");
  const auto x = head->inputs[0], weight = head->inputs[1];
  const auto dloss = emit.Apply("all_reduce", {emit.GradientOf(out[0])}, sum->attributes);
  Attributes settings = head->attributes;
  settings["frozen"] = !emit.Wants(weight);
  const auto gradients = emit.ApplyAll("head_loss_grad", {dloss, out[1], x, weight, in[2], in[3]},
                                       std::move(settings));
  emit.Contribute(x, gradients[0]);
  if (emit.Wants(weight)) emit.Contribute(weight, gradients[1]);
  return OkStatus();
}

}  // namespace

OpDef OwnIds() {
  return {
      .name = "own_ids",
      .derived = true,
      .inputs = {{"ids", Element::kI32, 1}},
      .outputs = {"own_ids"},
      .attributes = {{"first", int64_t{0}}, {"count", int64_t{0}}},
      .infer = [](const Signature& op) -> OutputTypes { return {{op[0]}}; },
  };
}

OpDef JoinLosses() {
  return {
      .name = "join_losses",
      .derived = true,
      .inputs =
          {
              {"shard_losses", Element::kF32, 1},
              {"shard_log_sums", Element::kF32, 2},
              {"targets", Element::kI32, 1},
              {"count", Element::kI32, 1},
          },
      .outputs = {"loss", "log_sums"},
      .attributes = {{"width", int64_t{0}}, {"vocabulary", int64_t{0}}},
      .infer = InferJoinLosses,
      .gradient = JoinLossesGradient,
  };
}

}  // namespace moe::defs
