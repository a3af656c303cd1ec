#include "graph/passes/loss.h"

#include "graph/builder.h"
#include "graph/validate.h"

namespace moe {

Status AppendLoss(Graph& graph) {
  const ValueId logits = graph.Find("logits");
  MOE_REQUIRE(logits != kAbsent && graph.values[logits].role == Role::kOutput,
              "a loss needs a language model, but the graph has no output named logits");
  Graph scored = graph;
  scored.values[logits].role = Role::kTemporary;
  const ValueId targets =
      scored.Add({"targets", Role::kInput, {DType::kI32, {1}, Symbol::kTokens}});
  const ValueId count = scored.Add({"target_count", Role::kInput, {DType::kI32, {1}}});
  const auto results = AppendNode(scored, "cross_entropy", {logits, targets, count});
  if (!results.ok()) return Within("cross_entropy", results.status());
  Value& loss = scored.values[results->front()];
  loss.name = "loss";
  loss.role = Role::kOutput;
  MOE_RETURN_IF_ERROR(Validate(scored));
  graph = std::move(scored);
  return OkStatus();
}

}  // namespace moe
