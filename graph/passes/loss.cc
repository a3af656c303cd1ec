#include "graph/passes/loss.h"

#include "graph/builder.h"
#include "graph/validate.h"

namespace moe {
namespace {

// The results of a new node that scores `logits`. It takes the place of the head if it can.
StatusOr<std::vector<ValueId>> Score(Graph& graph, ValueId logits, ValueId targets, ValueId count) {
  const Uses uses(graph);
  const int index = uses.producer[logits];
  if (index < 0 || !graph.nodes[index].Is("linear") || graph.nodes[index].inputs[2] != kAbsent ||
      !uses.consumers[logits].empty()) {
    return AppendNode(graph, "cross_entropy", {logits, targets, count});
  }
  const Node head = graph.nodes[index];
  graph.nodes.erase(graph.nodes.begin() + index);
  return AppendNode(graph, "head_loss", {head.inputs[0], head.inputs[1], targets, count},
                    {{"scale", head.attributes.Float("scale")}});
}

}  // namespace

Status AppendLoss(Graph& graph) {
  const ValueId logits = graph.Find("logits");
  MOE_REQUIRE(logits != kAbsent && graph.values[logits].role == Role::kOutput,
              "a loss needs a language model, but the graph has no output named logits");
  Graph scored = graph;
  scored.values[logits].role = Role::kTemporary;
  const ValueId targets =
      scored.Add({"targets", Role::kInput, {DType::kI32, {1}, Symbol::kTokens}});
  const ValueId count = scored.Add({"target_count", Role::kInput, {DType::kI32, {1}}});
  const auto results = Score(scored, logits, targets, count);
  if (!results.ok()) return Within("the loss", results.status());
  Value& loss = scored.values[results->front()];
  loss.name = "loss";
  loss.role = Role::kOutput;
  MOE_RETURN_IF_ERROR(Validate(scored));
  graph = std::move(scored);
  return OkStatus();
}

}  // namespace moe
