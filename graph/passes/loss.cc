#include "graph/passes/loss.h"

#include "graph/builder.h"
#include "graph/passes/serving.h"
#include "graph/passes/shard.h"
#include "graph/validate.h"
#include "ops/defs/collectives.h"

namespace moe {
namespace {

// Takes the place of `head` and of the `gather` after it.
StatusOr<ValueIds> ScoreShard(Graph& graph, const Node& head, Node gather, ValueId targets,
                              ValueId count, int index_in_team) {
  const int64_t width = graph.values[head.inputs[1]].type.dims[0];
  const int64_t vocabulary = gather.attributes.Int("columns");
  MOE_ASSIGN_OR_RETURN(
      const ValueIds own,
      AppendNode(graph, "head_loss", {head.inputs[0], head.inputs[1], targets, count},
                 {{"scale", head.attributes.Float("scale")},
                  {"first_id", index_in_team * width},
                  {"vocabulary", vocabulary}}));
  MOE_ASSIGN_OR_RETURN(
      const ValueIds losses,
      AppendCollective(graph, "all_reduce", {own[0]}, AttributesOf(TeamOf(gather.attributes))));
  gather.attributes["columns"] = int64_t{0};
  MOE_ASSIGN_OR_RETURN(const ValueIds log_sums,
                       AppendCollective(graph, "all_gather", {own[1]}, gather.attributes));
  return AppendNode(graph, "join_losses", {losses[0], log_sums[0], targets, count},
                    {{"width", width}, {"vocabulary", vocabulary}});
}

// The results of a new node that scores `logits`. It takes the place of the head if it can.
StatusOr<ValueIds> Score(Graph& graph, ValueId logits, ValueId targets, ValueId count,
                         int index_in_team) {
  const Uses uses(graph);
  const int last = uses.producer[logits];
  const int index = last < 0 ? last : HeadOf(graph, uses, logits);
  if (index < 0 || !graph.nodes[index].Is("linear") || graph.nodes[index].inputs[2] != kAbsent ||
      !uses.consumers[logits].empty()) {
    return AppendNode(graph, "cross_entropy", {logits, targets, count});
  }
  const Node head = graph.nodes[index];
  const Node gather = graph.nodes[last];
  graph.nodes.erase(graph.nodes.begin() + index, graph.nodes.begin() + last + 1);
  if (last != index) return ScoreShard(graph, head, gather, targets, count, index_in_team);
  return AppendNode(graph, "head_loss", {head.inputs[0], head.inputs[1], targets, count},
                    {{"scale", head.attributes.Float("scale")}});
}

}  // namespace

Status AppendLoss(Graph& graph, int index_in_team) {
  const ValueId logits = graph.Find("logits");
  MOE_REQUIRE(logits != kAbsent && graph.values[logits].role == Role::kOutput,
              "a loss needs a language model, but the graph has no output named logits");
  Graph scored = graph;
  scored.values[logits].role = Role::kTemporary;
  const ValueId targets =
      scored.Add({"targets", Role::kInput, {DType::kI32, {1}, Symbol::kTokens}});
  const ValueId count = scored.Add({"target_count", Role::kInput, {DType::kI32, {1}}});
  const auto results = Score(scored, logits, targets, count, index_in_team);
  if (!results.ok()) return Within("the loss", results.status());
  Value& loss = scored.values[results->front()];
  loss.name = "loss";
  loss.role = Role::kOutput;
  MOE_RETURN_IF_ERROR(Validate(scored));
  graph = std::move(scored);
  return OkStatus();
}

}  // namespace moe
