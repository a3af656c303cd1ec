#include "graph/passes/tensor_parallel.h"

#include <algorithm>
#include <map>
#include <set>

#include "graph/builder.h"
#include "graph/passes/differentiate.h"
#include "graph/passes/serving.h"
#include "graph/passes/shard.h"
#include "graph/passes/stored_products.h"
#include "graph/passes/tensor_regions.h"
#include "graph/validate.h"
#include "ops/base/arithmetic.h"

namespace moe {
namespace {

constexpr int kLinearBias = 2;

class TensorSharder {
 public:
  TensorSharder(Graph& graph, const TensorTeam& team) : graph_(graph), team_(team), uses_(graph) {}

  StatusOr<TensorShards> Run() && {
    for (TensorRegion& region : FindRegions(graph_, team_)) Adopt(region);
    CutVocabulary();
    FindParts();
    for (const auto& [id, shard] : shards_) graph_.values[id].type.dims = shard.own_dims();
    for (int index = 0; Node & node : std::exchange(graph_.nodes, {}))
      MOE_RETURN_IF_ERROR(Visit(index++, std::move(node)));
    MOE_RETURN_IF_ERROR(InferTypes(graph_));
    MOE_ASSIGN_OR_RETURN(TensorShards asked, SplitStoredProducts(graph_, team_));
    shards_.merge(asked);
    return std::move(shards_);
  }

 private:
  void Adopt(TensorRegion& region) {
    shards_.merge(region.shards);
    norms_.merge(region.norms);
    parts_.insert(graph_.nodes[region.closer].outputs[0]);
    for (const auto& [index, own] : region.slices) {
      graph_.nodes[index].attributes["begin"] = own.first;
      graph_.nodes[index].attributes["end"] = own.first + own.length;
    }
  }

  // Each table that only a language model's head and embeddings read, if every rank gets some ids.
  void CutVocabulary() {
    const StatusOr<int64_t> vocabulary = VocabularyOf(graph_);
    if (!vocabulary.ok()) return;
    Band ids = EvenBand(*vocabulary, team_.size);
    const auto reaches_all = [&] { return (team_.size - 1) * ids.width < ids.length; };
    if (!reaches_all()) ids.width = CeilDiv(ids.length, team_.size);
    if (!reaches_all()) return;

    const ValueId input_ids = graph_.Find("input_ids");
    const int head = uses_.producer[graph_.Find("logits")];
    NodeList readers = uses_.consumers[input_ids];
    if (graph_.nodes[head].inputs[kLinearBias] == kAbsent) readers.push_back(head);
    const auto is_reader = [&](int index) { return std::ranges::count(readers, index) > 0; };
    for (const int index : readers) {
      const Node& node = graph_.nodes[index];
      const ValueId table = node.inputs[1];
      const Value& value = graph_.values[table];
      const bool taken = shards_.contains(table) && !tables_.contains(table);
      if (value.role != Role::kParameter || taken ||
          !std::ranges::all_of(uses_.consumers[table], is_reader)) {
        continue;
      }
      tables_.insert(table);
      shards_[table] = {value.type.dims, 0, {ids}};
      if (index != head) parts_.insert(node.outputs[0]);
    }
  }

  // A node that is linear in parts gives a part, and they then need no sum of their own.
  void FindParts() {
    const auto can_wait = [&](ValueId id) {
      if (!parts_.contains(id)) return false;
      const Node& producer = graph_.nodes[uses_.producer[id]];
      const bool biased = producer.Is("linear") && producer.inputs[kLinearBias] != kAbsent;
      return !biased && graph_.values[id].role == Role::kTemporary &&
             uses_.consumers[id].size() == 1;
    };
    for (const Node& node : graph_.nodes) {
      if (node.Is("ep_combine")) parts_.insert(node.outputs[0]);
      if (!node.Is("add") && !node.Is("sigmoid_gate")) continue;
      const auto terms = std::span(node.inputs).first(node.Is("add") ? 2 : 1);
      if (!std::ranges::all_of(terms, can_wait)) continue;
      for (const ValueId id : terms) parts_.erase(id);
      parts_.insert(node.outputs[0]);
    }
  }

  Status Visit(int index, Node node) {
    if (const auto found = norms_.find(index); found != norms_.end())
      return NormOverTeam(node, found->second);
    const bool reads_table = node.inputs.size() > 1 && tables_.contains(node.inputs[1]);
    if (reads_table && node.Is("linear")) {
      const int64_t vocabulary = shards_.at(node.inputs[1]).whole[0];
      Node& gather = FollowWith("all_gather", std::move(node));
      gather.attributes["axis"] = int64_t{1};
      gather.attributes["columns"] = vocabulary;
      return OkStatus();
    }
    if (reads_table) {
      const int64_t width = shards_.at(node.inputs[1]).bands.front().width;
      MOE_ASSIGN_OR_RETURN(node.inputs[0],
                           Emit("own_ids", {node.inputs[0]}, graph_.Add({}),
                                {{"first", team_.index * width}, {"count", width}}));
    }
    if (node.outputs.empty() || !parts_.contains(node.outputs[0])) {
      graph_.nodes.push_back(std::move(node));
      return OkStatus();
    }
    const ValueId bias =
        node.Is("linear") ? std::exchange(node.inputs[kLinearBias], kAbsent) : kAbsent;
    FollowWith("all_reduce", std::move(node)).inputs[1] = bias;
    return OkStatus();
  }

  Status NormOverTeam(const Node& norm, int64_t length) {
    const ValueId x = norm.inputs[0], squares = graph_.Add({});
    MOE_ASSIGN_OR_RETURN(Node own, MakeNode("row_squares", {x}, {squares}));
    FollowWith("all_reduce", std::move(own));
    return Emit("shard_norm", {x, norm.inputs[1], squares}, norm.outputs[0],
                {{"length", length}, {"epsilon", norm.attributes.Float("epsilon")}})
        .status();
  }

  StatusOr<ValueId> Emit(std::string_view op, ValueIds inputs, ValueId result,
                         Attributes attributes) {
    MOE_ASSIGN_OR_RETURN(graph_.nodes.emplace_back(),
                         MakeNode(op, std::move(inputs), {result}, std::move(attributes)));
    return result;
  }

  // Appends `node`, and the collective that its result now goes through.
  Node& FollowWith(std::string_view collective, Node node) {
    const ValueId own = graph_.Add({});
    const ValueId result = std::exchange(node.outputs[0], own);
    graph_.nodes.push_back(std::move(node));
    return graph_.nodes.emplace_back(CollectiveNode(collective, {own}, {result}, team_.size));
  }

  Graph& graph_;
  const TensorTeam& team_;
  const Uses uses_;
  TensorShards shards_;
  std::set<ValueId> tables_;      // The shards of the vocabulary.
  std::set<ValueId> parts_;       // The values that an all_reduce is to complete.
  std::map<int, int64_t> norms_;  // See TensorRegion.
};

}  // namespace

StatusOr<TensorShards> ShardTensors(Graph& graph, const TensorTeam& team) {
  if (team.size == 1) return TensorShards();
  StatusOr<TensorShards> shards = TensorSharder(graph, team).Run();
  if (shards.ok()) return shards;
  return Within(Cat("sharding tensors over ", team.size, " ranks"), shards.status());
}

void SumInputGradients(Graph& graph, int size, int ranks) {
  if (size == 1) return;
  for (const ValueId input : graph.WithRole(Role::kInput)) {
    const ValueId part = graph.Find(GradientName(graph.values[input].name));
    if (part == kAbsent || graph.values[part].role != Role::kOutput) continue;
    const TensorType type = graph.values[part].type;
    const ValueId sum = graph.Add(std::exchange(graph.values[part], {.type = type}));
    // An input without tokens is the same in all teams.
    Node reduction =
        CollectiveNode("all_reduce", {part}, {sum}, type.symbol == Symbol::kNone ? ranks : size);
    reduction.stage = graph.nodes.back().stage;
    graph.nodes.push_back(std::move(reduction));
  }
}

}  // namespace moe
