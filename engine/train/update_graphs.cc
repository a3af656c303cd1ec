#include "engine/train/update_graphs.h"

#include <unordered_map>

#include "graph/builder.h"
#include "graph/passes/differentiate.h"
#include "graph/passes/shard.h"

namespace moe {
namespace {

ValueId AddShare(Graph& graph, const ParameterLayout& layout, Array array, int group, Role role) {
  return graph.Add({NameOf(array, group), role, layout.ShareType(group)});
}

// Makes the output `id` a temporary that is added to state of its name.
Status AddIntoState(Graph& graph, ValueId id, const TensorType& type) {
  graph.values[id].role = Role::kTemporary;
  const ValueId sum = graph.Add({std::exchange(graph.values[id].name, {}), Role::kState, type});
  MOE_ASSIGN_OR_RETURN(graph.nodes.emplace_back(), MakeNode("add_into", {sum, id}, {}));
  return OkStatus();
}

class Delivery {
 public:
  Delivery(Graph& graph, const ParameterLayout& layout, bool add)
      : graph_(graph), layout_(layout), add_(add), buckets_(layout.groups().size()) {}

  Status Run() {
    std::unordered_map<std::string, const ParameterLayout::Entry*> by_gradient;
    for (const ParameterLayout::Entry& entry : layout_.entries()) {
      by_gradient[GradientName(entry.name)] = &entry;
      ++buckets_[entry.group].missing;
    }
    for (const Node& node : graph_.TakeNodes()) {
      const size_t first = graph_.nodes.size();
      graph_.nodes.push_back(node);
      for (const ValueId id : node.outputs) {
        const auto found = by_gradient.find(graph_.values[id].name);
        if (found != by_gradient.end()) MOE_RETURN_IF_ERROR(Deliver(id, *found->second));
      }
      for (Node& made : std::span(graph_.nodes).subspan(first)) made.stage = node.stage;
    }
    return OkStatus();
  }

 private:
  struct Bucket {
    ValueId value = kAbsent;
    int missing = 0;  // Of its gradients.
  };

  Status Deliver(ValueId gradient, const ParameterLayout::Entry& entry) {
    const int group = entry.group;
    if (!layout_.groups()[group].bucket()) {
      return add_ ? AddIntoState(graph_, gradient, {DType::kF32, entry.own_dims}) : OkStatus();
    }
    Bucket& bucket = buckets_[group];
    if (bucket.value == kAbsent) {
      // An output, since the gaps between its gradients must stay zero.
      bucket.value = graph_.Add({NameOf(Array::kBucket, group),
                                 Role::kOutput,
                                 {DType::kF32, layout_.WeightsType(group).dims}});
    }
    graph_.values[gradient].whole = bucket.value;
    graph_.values[gradient].offset = entry.offset * SizeOf(DType::kF32);
    if (--bucket.missing > 0) return OkStatus();
    const ValueId share = AddShare(graph_, layout_, Array::kGradient, group, Role::kOutput);
    const auto [ranks, stride] = layout_.groups()[group].holders;
    graph_.nodes.push_back(
        CollectiveNode("reduce_scatter", {bucket.value}, {share}, ranks, stride));
    return add_ ? AddIntoState(graph_, share, layout_.ShareType(group)) : OkStatus();
  }

  Graph& graph_;
  const ParameterLayout& layout_;
  const bool add_;
  std::vector<Bucket> buckets_;  // By group.
};

// Names the result `id`, after it has gone through `collective` if the `team` has several ranks.
void Publish(Graph& graph, ValueId id, Value output, std::string_view collective,
             const Team& team) {
  if (team.size == 1) {
    graph.values[id] = std::move(output);
    return;
  }
  const ValueId result = graph.Add(std::move(output));
  graph.nodes.push_back(CollectiveNode(collective, {id}, {result}, team.size, team.stride));
}

}  // namespace

Status DeliverGradients(Graph& graph, const ParameterLayout& layout, bool add) {
  return Delivery(graph, layout, add).Run();
}

StatusOr<Graph> NormGraph(const ParameterLayout& layout, int ranks) {
  Graph graph;
  ValueIds sum = {kAbsent};
  for (int group = 0; group < layout.groups().size(); ++group) {
    const ValueId gradient = AddShare(graph, layout, Array::kGradient, group, Role::kInput);
    MOE_ASSIGN_OR_RETURN(sum, AppendNode(graph, "sum_squares", {gradient, sum[0]}));
  }
  Publish(graph, sum[0], {std::string(kSquares), Role::kOutput, {DType::kF32, {1}}}, "all_reduce",
          {ranks, 1});
  return graph;
}

StatusOr<Graph> UpdateGraph(const ParameterLayout& layout, const OptimiserConfig& optimiser,
                            DType activation) {
  Graph graph{.activation = activation};
  const ValueId squares = graph.Add({std::string(kSquares), Role::kInput, {DType::kF32, {1}}});
  const ValueId settings =
      graph.Add({std::string(kSettings), Role::kInput, {DType::kF32, {kUpdateSettingCount}}});
  for (int index = 0; index < layout.groups().size(); ++index) {
    const ParameterLayout::Group& group = layout.groups()[index];
    ValueIds operands = {AddShare(graph, layout, Array::kGradient, index, Role::kInput), squares,
                         settings, AddShare(graph, layout, Array::kMaster, index, Role::kState)};
    for (int moment = 0; moment < optimiser.moments(); ++moment) {
      operands.push_back(AddShare(graph, layout, MomentArray(moment), index, Role::kState));
    }
    MOE_ASSIGN_OR_RETURN(const ValueIds weights,
                         AppendNode(graph, optimiser.sgd ? "sgd" : "adamw", std::move(operands),
                                    {{"decays", group.matrices || optimiser.decay_vectors},
                                     {"f32_output", group.dtype == DType::kF32}}));
    Publish(graph, weights[0],
            {NameOf(Array::kWeights, index), Role::kOutput, layout.WeightsType(index)},
            "all_gather", group.holders);
  }
  return graph;
}

}  // namespace moe
