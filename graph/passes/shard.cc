#include "graph/passes/shard.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "graph/attribute_pool.h"
#include "graph/builder.h"
#include "graph/passes/differentiate.h"
#include "graph/validate.h"
#include "ops/defs/collectives.h"

namespace moe {
namespace {

// One MoE layer's routing, as all its exchanges share it.
struct Handle {
  ValueId weights = kAbsent;  // The mixing weights of the rank's own tokens.
  ValueId slots = kAbsent;
  ValueId sent_counts = kAbsent;
  ValueId received_counts = kAbsent;
  ValueId received_weights = kAbsent;
  std::map<ValueId, ValueId> received;  // Of each value that has been sent out.
  std::map<ValueId, ValueId> own;       // With keep_own: each value's twin for the own tokens.
};

class Sharder {
 public:
  Sharder(Graph& graph, const Sharding& sharding)
      : graph_(graph),
        sharding_(sharding),
        team_{sharding.ranks / sharding.tensor_ranks, sharding.tensor_ranks},
        uses_(graph),
        expert_weights_(ExpertWeights(graph)),
        logical_(graph.TakeNodes()),
        inside_(graph.values.size()) {}

  Status Run() {
    for (const ValueId id : graph_.WithRole(Role::kParameter)) {
      replicated_gradients_.insert(GradientName(graph_.values[id].name));
    }
    if (std::ranges::any_of(logical_, [&](const Node& node) { return GroupsTokens(node); })) {
      return Unsupported("a grouped_matmul whose groups are made of tokens runs on one rank only");
    }
    for (const ValueId id : expert_weights_) {
      Value& weights = graph_.values[id];
      replicated_gradients_.erase(GradientName(weights.name));
      if (uses_.producer[id] >= 0)
        return Unsupported("experts' weights that are computed cannot be sharded");
      MOE_ASSIGN_OR_RETURN(const Placement placement, Place(weights.type.dims[0]));
      weights.type.dims[0] = placement.per_rank;
    }
    for (const Node& node : logical_) {
      const size_t first = graph_.nodes.size();
      MOE_RETURN_IF_ERROR(Visit(node));
      for (Node& made : std::span(graph_.nodes).subspan(first)) {
        made.stage = node.stage;
        attributes_.Share(made);
      }
    }
    return InferTypes(graph_);
  }

 private:
  // Otherwise a tensor team is all there is.
  bool exchanges() const { return team_.size > 1 || team_.stride == 1; }

  // Its sizes count rows that would no longer be on one rank.
  bool GroupsTokens(const Node& node) const {
    const auto open = [&](ValueId id) {
      return id != kAbsent && graph_.values[id].type.symbol != Symbol::kNone;
    };
    return node.Is("grouped_matmul") &&
           (open(node.outputs[0]) || std::ranges::any_of(node.inputs, open));
  }

  StatusOr<Placement> Place(int64_t experts) const {
    return Placement::Make(experts, sharding_.ranks, sharding_.expert_ranks);
  }

  ValueIds Temporaries(size_t count) {
    ValueIds ids(count);
    for (ValueId& id : ids) id = graph_.Add({});
    return ids;
  }

  Status Emit(std::string_view op, ValueIds inputs, ValueIds outputs, Attributes attributes = {}) {
    MOE_ASSIGN_OR_RETURN(
        graph_.nodes.emplace_back(),
        MakeNode(op, std::move(inputs), std::move(outputs), std::move(attributes)));
    return OkStatus();
  }

  ValueIds Exchange(std::string_view op, ValueId send_counts, ValueId receive_counts,
                    ValueIds payloads) {
    ValueIds received = Temporaries(payloads.size());
    payloads.insert(payloads.begin(), {send_counts, receive_counts});
    graph_.nodes.push_back(
        CollectiveNode(op, std::move(payloads), received, team_.size, team_.stride));
    return received;
  }

  Status Visit(Node node) {
    if (node.Is("ep_prepare")) return Prepare(std::move(node));
    for (const ValueId id : node.inputs) {
      if (id != kAbsent && inside_[id] != nullptr) return MoveInside(std::move(node), *inside_[id]);
    }
    // What goes on from a sum goes on from the rank's part, so that nothing is summed twice. Only
    // counts are wanted whole.
    for (ValueId& id : node.inputs) {
      if (const auto found = parts_.find(id); found != parts_.end()) id = found->second;
    }
    std::vector<Node> reductions;
    for (ValueId& id : node.outputs) {
      if (!exchanges() || !IsPartialSum(node, id)) continue;
      const ValueId sum = std::exchange(id, graph_.Add({}));
      if (!node.Is("count_choices")) parts_[sum] = id;
      reductions.push_back(CollectiveNode("all_reduce", {id}, {sum}, team_.size, team_.stride));
    }
    graph_.nodes.push_back(std::move(node));
    std::ranges::move(reductions, std::back_inserter(graph_.nodes));
    return OkStatus();
  }

  // Whether a result of `node` is an output that each rank has only its own tokens' part of: the
  // gradient of a replicated parameter, or any other sum over the tokens, such as a loss. Gradients
  // are linear, so those of a tied parameter are added first and travel once. A part of a bucket is
  // left to the collective that reads the bucket.
  bool IsPartialSum(const Node& node, ValueId result) const {
    const Value& value = graph_.values[result];
    if (value.role != Role::kOutput || value.type.symbol != Symbol::kNone || value.whole != kAbsent)
      return false;
    return replicated_gradients_.contains(value.name) ||
           std::ranges::any_of(node.inputs, [&](ValueId id) {
             return id != kAbsent && graph_.values[id].type.symbol == Symbol::kTokens;
           });
  }

  Status Prepare(Node node) {
    Handle& handle = *handles_.emplace_back(std::make_unique<Handle>());
    for (const int reader : uses_.consumers[node.outputs[2]]) {
      if (logical_[reader].Is("ep_combine")) handle.weights = logical_[reader].inputs[1];
    }
    if (handle.weights == kAbsent ||
        uses_.producer[handle.weights] > uses_.producer[node.outputs[2]]) {
      return Unsupported("a layer's mixing weights must be known at its ep_prepare to be sharded");
    }
    const int64_t experts = node.attributes.Int("experts");
    MOE_ASSIGN_OR_RETURN(const Placement placement, Place(experts));
    const auto [known, is_new] = homes_.try_emplace(experts);
    if (is_new) known->second = HomesParameter(graph_, experts);
    const ValueId homes = known->second;
    const ValueId ids = node.inputs[0];
    const int64_t rank = team_.IndexOf(sharding_.rank);
    node.attributes["experts"] = placement.per_rank;
    const auto own_experts = [&](ValueId& own) {
      own = graph_.Add({});
      return Emit("own_experts", {ids, homes}, {own},
                  {{"rank", rank}, {"per_rank", placement.per_rank}});
    };
    if (!exchanges()) {
      MOE_RETURN_IF_ERROR(own_experts(handle.received[ids]));
      handle.received_weights = handle.weights;
      return MoveInside(std::move(node), handle);
    }

    const ValueIds picked = Temporaries(4);
    MOE_RETURN_IF_ERROR(Emit("pick_ranks", {ids, handle.weights, homes}, picked,
                             {{"ranks", int64_t{team_.size}},
                              {"per_rank", placement.per_rank},
                              {"skipped_rank", sharding_.keep_own ? rank : -1}}));
    const ValueIds received =
        Exchange("ep_prepare", kAbsent, kAbsent, {picked[0], picked[2], picked[3]});
    handle.sent_counts = picked[0];
    handle.slots = picked[1];
    handle.received_counts = received[0];
    handle.received_weights = received[2];
    handle.received[ids] = received[1];
    if (sharding_.keep_own) MOE_RETURN_IF_ERROR(own_experts(handle.own[ids]));
    return MoveInside(std::move(node), handle);
  }

  // Gives a node of the layer the received tokens to work on.
  Status MoveInside(Node node, Handle& handle) {
    static const std::map<std::string_view, std::string_view> kLabels = {
        {"ep_prepare", "local_prepare"},
        {"ep_dispatch", "local_dispatch"},
        {"ep_combine", "local_combine"},
        {"ep_combine_grad", "local_combine_grad"},
        {"ep_dispatch_grad", "local_dispatch_grad"}};
    const std::string_view op = node.op->name;
    if (kLabels.contains(op)) node.label = kLabels.at(op);
    // There are rows for every token of every rank, and one in `ranks` is expected here.
    node.occupancy = 1.0 / sharding_.ranks;
    if (sharding_.keep_own && exchanges()) {
      if (op == "ep_combine_grad")
        return Unsupported("gradients cannot keep a rank's own tokens apart");
      AddOwnTwin(node, handle);
      node.occupancy *= 1 - 1.0 / team_.size;
    }

    if (exchanges() && (op == "ep_dispatch" || op == "ep_combine_grad"))
      MOE_RETURN_IF_ERROR(Send(op, node.inputs[0], handle));
    if (op == "ep_combine" && node.inputs[1] != handle.weights) {
      return Unsupported("a layer with two sets of mixing weights cannot be sharded");
    }
    for (ValueId& id : node.inputs) {
      if (id == handle.weights) id = handle.received_weights;
      if (const auto found = handle.received.find(id); found != handle.received.end())
        id = found->second;
    }
    const bool leaves = op == "ep_combine" || op == "ep_dispatch_grad";
    if (leaves && exchanges()) return Return(std::move(node), handle);

    for (const ValueId id : node.outputs) {
      if (leaves || op == "grouped_weight_grad" || op == "grouped_bias_grad") continue;
      if (graph_.values[id].role == Role::kOutput) {
        return Unsupported("the output ", graph_.Label(id),
                           " lies inside an MoE layer, so it cannot be sharded");
      }
      inside_[id] = &handle;
    }
    graph_.nodes.push_back(std::move(node));
    return OkStatus();
  }

  void AddOwnTwin(Node twin, Handle& handle) {
    for (ValueId& id : twin.inputs) {
      if (const auto found = handle.own.find(id); found != handle.own.end()) id = found->second;
    }
    for (ValueId& id : twin.outputs) {
      const ValueId original = std::exchange(id, graph_.Add({}));
      handle.own[original] = id;
    }
    graph_.nodes.push_back(std::move(twin));
  }

  // A value travels once, however many nodes gather from it.
  Status Send(std::string_view op, ValueId value, Handle& handle) {
    if (handle.received.contains(value)) return OkStatus();
    const ValueIds rows = Temporaries(1);
    MOE_RETURN_IF_ERROR(
        Emit("scatter_rows", {value, handle.slots}, rows, {{"ranks", int64_t{team_.size}}}));
    handle.received[value] = Exchange(op, handle.sent_counts, handle.received_counts, rows)[0];
    return OkStatus();
  }

  // The node's results become partial sums, which go back to the tokens' ranks to be added up.
  Status Return(Node node, Handle& handle) {
    const ValueIds results = std::exchange(node.outputs, Temporaries(node.outputs.size()));
    graph_.nodes.push_back(node);
    const ValueIds returned =
        Exchange(node.op->name, handle.received_counts, handle.sent_counts, node.outputs);
    for (size_t i = 0; i < results.size(); ++i) {
      const ValueId sum = sharding_.keep_own ? graph_.Add({}) : results[i];
      MOE_RETURN_IF_ERROR(Emit("sum_rows", {returned[i], handle.slots}, {sum}));
      if (sharding_.keep_own)
        MOE_RETURN_IF_ERROR(Emit("add", {sum, handle.own.at(results[i])}, {results[i]}));
    }
    return OkStatus();
  }

  Graph& graph_;
  const Sharding& sharding_;
  const Team team_;  // The ranks that trade tokens.
  const Uses uses_;
  const std::vector<ValueId> expert_weights_;
  const std::vector<Node> logical_;
  AttributePool attributes_;
  std::vector<std::unique_ptr<Handle>> handles_;
  std::vector<Handle*> inside_;  // Of each value that now belongs to received tokens.
  std::map<int64_t, ValueId> homes_;
  std::unordered_set<std::string> replicated_gradients_;  // Their names.
  std::unordered_map<ValueId, ValueId> parts_;  // The rank's own, of each sum over the ranks.
};

}  // namespace

Status Shard(Graph& graph, const Sharding& sharding) {
  return Within(Cat("sharding over ", sharding.ranks, " ranks"), Sharder(graph, sharding).Run());
}

StatusOr<ValueIds> AppendCollective(Graph& graph, std::string_view op, ValueIds inputs,
                                    Attributes attributes) {
  if (FindCollective(op) == nullptr) return Unsupported("unknown op ", Quoted(op));
  Node node = CollectiveNode(op, std::move(inputs), {}, 1);
  node.attributes = std::move(attributes);
  MOE_ASSIGN_OR_RETURN(const std::vector<TensorType> types, graph.Infer(node));
  node.outputs = {graph.Add({.type = types.front()})};
  return graph.nodes.emplace_back(std::move(node)).outputs;
}

Node CollectiveNode(std::string_view op, ValueIds inputs, ValueIds outputs, int ranks, int stride) {
  const OpDef* def = FindCollective(op);
  inputs.resize(def->inputs.size(), kAbsent);
  return {def, std::move(inputs), std::move(outputs), AttributesOf({ranks, stride}),
          StreamKind::kCollective};
}

}  // namespace moe
