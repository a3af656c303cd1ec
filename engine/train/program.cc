#include "engine/train/program.h"

#include <fnmatch.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "engine/model.h"
#include "engine/train/update_graphs.h"
#include "graph/passes/differentiate.h"
#include "graph/passes/loss.h"
#include "graph/passes/precision.h"
#include "graph/passes/recompute.h"
#include "graph/passes/routing.h"
#include "graph/passes/split.h"
#include "graph/passes/stages.h"
#include "graph/passes/tensor_parallel.h"
#include "graph/validate.h"

namespace moe {
namespace {

constexpr int64_t kMaxAmaxHistory = 1024;

// Those that `patterns` name, and those that only steer a choice or a rotation.
StatusOr<std::set<std::string>> FrozenNames(const Graph& graph,
                                            const std::vector<std::string>& patterns) {
  std::set<std::string> frozen;
  const std::vector<ValueId> parameters = graph.WithRole(Role::kParameter);
  for (const std::string& pattern : patterns) {
    bool matched = false;
    for (const ValueId id : parameters) {
      if (fnmatch(pattern.c_str(), graph.values[id].name.c_str(), 0) != 0) continue;
      frozen.insert(graph.values[id].name);
      matched = true;
    }
    MOE_REQUIRE(matched, "no parameter is named ", Quoted(pattern), ", so none can be frozen",
                parameters.empty() ? ""
                                   : Cat("; names look like ",
                                         graph.values[parameters[parameters.size() / 2]].name));
  }
  for (const Node& node : graph.nodes) {
    if (node.Is("rope")) frozen.insert(graph.values[node.inputs[2]].name);
    if (node.Is("route") && node.inputs[1] != kAbsent)
      frozen.insert(graph.values[node.inputs[1]].name);
  }
  return frozen;
}

// The parameters that have a gradient, in the order in which those are computed.
std::vector<ValueId> TrainedParameters(const Graph& graph) {
  std::unordered_map<std::string, ValueId> by_gradient;
  for (const ValueId id : graph.WithRole(Role::kParameter))
    by_gradient[GradientName(graph.values[id].name)] = id;
  std::vector<ValueId> trained;
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.outputs) {
      const auto found = by_gradient.find(graph.values[id].name);
      if (found != by_gradient.end()) trained.push_back(found->second);
    }
  }
  return trained;
}

Graph WithRouting(Graph graph, const TrainingOptions& options) {
  if (options.replay_routing) {
    const std::vector<ValueId> replayed = ReplayRouting(graph);
    for (size_t i = 0; i < replayed.size(); ++i)
      graph.values[replayed[i]].name = Cat("routing.", i);
  } else if (options.record_routing) {
    RecordRouting(graph);
  }
  return graph;
}

void SparePaddingToken(Graph& graph) {
  const ValueId ids = graph.Find("input_ids");
  const ValueId learning = graph.Add({kLearningIds, Role::kInput, graph.values[ids].type});
  // A shard of the table has its own numbers for the ids.
  std::map<ValueId, ValueId> spared = {{ids, learning}};
  for (Node& node : std::exchange(graph.nodes, {})) {
    if (node.Is("own_ids")) {
      Node twin = node;
      twin.inputs = {learning};
      twin.outputs = {spared[node.outputs[0]] = graph.Add(graph.values[node.outputs[0]])};
      graph.nodes.push_back(std::move(twin));
    } else if (node.Is("embedding_grad") && spared.contains(node.inputs[1])) {
      node.inputs[1] = spared.at(node.inputs[1]);
    }
    graph.nodes.push_back(std::move(node));
  }
}

// Trained matrices take the compute type, and the others that in which a Model holds them.
Status SetTrainingPrecision(TrainingProgram& program, const Graph& served,
                            std::span<const ValueId> trained) {
  std::unordered_map<std::string_view, DType> types;
  for (const Value& value : served.values) types[value.name] = value.type.dtype;
  for (const ValueId id : trained) types[served.values[id].name] = served.activation;
  for (Graph* graph : {&program.evaluation, &program.differentiated}) {
    MOE_RETURN_IF_ERROR(SetPrecision(*graph, served.activation,
                                     [&](const Value& weight) { return types[weight.name]; }));
  }
  const Graph& graph = program.differentiated;
  std::unordered_map<std::string_view, DType> computed;
  for (const Value& value : graph.values) computed[value.name] = value.type.dtype;
  for (const ValueId id : trained) {
    const std::string& name = graph.values[id].name;
    if (computed.at(GradientName(name)) != DType::kF32) {
      return Unsupported("the parameter ", name,
                         " is used as an activation, so it trains only in f32");
    }
  }
  return OkStatus();
}

}  // namespace

StatusOr<TrainingProgram> TrainingProgram::Make(const Checkpoint& checkpoint, const Target& target,
                                                const TrainingOptions& options) {
  MOE_REQUIRE(options.max_tokens >= 1 && options.max_tokens <= kMaxTokens, "max_tokens is ",
              options.max_tokens, ", expected 1 to ", kMaxTokens);
  MOE_REQUIRE(!options.record_routing || !options.replay_routing,
              "a trainer either records its routing or replays it");
  MOE_REQUIRE(options.amax_history >= 1 && options.amax_history <= kMaxAmaxHistory,
              "amax_history is ", options.amax_history, ", expected 1 to ", kMaxAmaxHistory);
  MOE_RETURN_IF_ERROR(options.optimiser.Check());
  TrainingProgram program{.ranks = target.planning.ranks,
                          .interface = WithRouting(checkpoint.graph, options)};
  program.bucket[Symbol::kTokens] =
      program.ranks > 1 ? SplittableSize(options.max_tokens) : options.max_tokens;
  if (const auto info = LanguageInfo::Of(checkpoint); info.ok()) program.language = *info;
  program.has_loss = program.language && !options.own_loss;

  Graph graph = program.interface;
  const TensorTeam team = {target.planning.tensor_ranks, target.planning.index_in_team(),
                           /*disjoint=*/true};
  MOE_ASSIGN_OR_RETURN(const TensorShards shards, ShardTensors(graph, team));
  if (program.has_loss) MOE_RETURN_IF_ERROR(AppendLoss(graph, team.index));
  MarkStages(graph);
  MOE_ASSIGN_OR_RETURN(program.routers, AppendRouterLosses(graph));
  program.evaluation = graph;

  MOE_ASSIGN_OR_RETURN(const std::set<std::string> frozen, FrozenNames(graph, options.frozen));
  MOE_RETURN_IF_ERROR(Differentiate(graph, [&](const Value& value) {
    return value.role == Role::kInput ? !options.input_gradients : frozen.contains(value.name);
  }));
  SumInputGradients(graph, team.size, program.ranks);
  const std::vector<ValueId> trained = TrainedParameters(graph);
  MOE_REQUIRE(!trained.empty(), "there is nothing to train: every parameter is frozen");
  if (program.language && checkpoint.metadata.contains("padding_token")) {
    program.padding_token = checkpoint.metadata.Int("padding_token");
    SparePaddingToken(graph);
  }
  if (options.recompute) RecomputeStages(graph);
  program.differentiated = std::move(graph);

  MOE_ASSIGN_OR_RETURN(const Graph served, GraphFor(checkpoint, target));
  MOE_RETURN_IF_ERROR(SetTrainingPrecision(program, served, trained));
  MOE_ASSIGN_OR_RETURN(program.layout, ParameterLayout::Make(program.differentiated, trained,
                                                             shards, target.planning));
  MOE_RETURN_IF_ERROR(MarkFp8Training(program.evaluation, options.fp8));
  MOE_RETURN_IF_ERROR(MarkFp8Training(program.differentiated, options.fp8));
  return program;
}

StatusOr<Graph> TrainingProgram::StepGraph(bool add) const {
  Graph graph = differentiated;
  MOE_RETURN_IF_ERROR(DeliverGradients(graph, layout, add));
  return graph;
}

}  // namespace moe
