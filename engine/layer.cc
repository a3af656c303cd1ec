#include "engine/layer.h"

#include "engine/agreement.h"
#include "engine/tensor_team.h"
#include "graph/passes/differentiate.h"
#include "graph/passes/fp8.h"
#include "graph/passes/halves.h"
#include "graph/passes/packed.h"
#include "graph/passes/placement.h"
#include "graph/passes/precision.h"
#include "graph/validate.h"

namespace moe {
namespace {

Status UseComputeType(Graph& graph, DType dtype) {
  // Gradients come back in the type of the tensors that they belong to.
  for (Node& node : graph.nodes) {
    if (node.Is("grouped_weight_grad") || node.Is("linear_weight_grad"))
      node.attributes["f32_output"] = false;
  }
  return SetPrecision(graph, dtype, [&](const Value&) { return dtype; });
}

// Makes inputs of what the layer's router would give.
void LeaveRoutingToTheCaller(Graph& graph) {
  const auto route =
      std::ranges::find_if(graph.nodes, [](const Node& node) { return node.Is("route"); });
  for (size_t index = 0; const char* name : {"expert_ids", "expert_weights"}) {
    Value& value = graph.values[route->outputs[index++]];
    value.name = name;
    value.role = Role::kInput;
  }
  graph.nodes.erase(graph.nodes.begin(), route + 1);
  graph.values[graph.Find("router")] = {.type = {DType::kF32, {1}}};
}

StatusOr<Graph> LogicalLayer(int64_t hidden, const MoeConfig& config, const LayerOptions& options) {
  MOE_ASSIGN_OR_RETURN(Graph graph, BuildMoeLayer(hidden, config));
  if (options.caller_routes) LeaveRoutingToTheCaller(graph);
  return graph;
}

// A call has the operands of one way of routing, and those of the other are left out.
constexpr std::array<std::string_view, 12> kForwardOperands = {
    "x",    "router",     "expert_ids",     "expert_weights",
    "w_in", "w_out",      "scales of w_in", "scales of w_out",
    "y",    "logit_bias", "w_in_bias",      "w_out_bias"};
constexpr std::array<std::string_view, 12> kBackwardOperands = {
    "x",      "router", "expert_ids",  "expert_weights",      "w_in",      "w_out",
    "grad.y", "grad.x", "grad.router", "grad.expert_weights", "grad.w_in", "grad.w_out"};

}  // namespace

StatusOr<Graph> ForwardGraphOfLayer(int64_t hidden, const MoeConfig& config, DType dtype,
                                    const LayerOptions& options) {
  MOE_ASSIGN_OR_RETURN(Graph graph, LogicalLayer(hidden, config, options));
  MOE_RETURN_IF_ERROR(UseComputeType(graph, dtype));
  for (const ValueId id : QuantisableWeights(graph)) {
    if (options.fp8) MakeFp8(graph, id);
    if (options.packing) MOE_RETURN_IF_ERROR(MakePacked(graph, id, *options.packing));
  }
  return graph;
}

StatusOr<std::unique_ptr<Layer>> Layer::Create(Target target, int64_t hidden,
                                               const MoeConfig& config,
                                               const LayerOptions& options) {
  auto layer = std::make_unique<Layer>();
  layer->target_ = std::move(target);
  const Status planned = layer->MakeCalls(hidden, config, options);
  MOE_RETURN_IF_ERROR(Agree(layer->target_.ranks.get(), "creating a layer", planned,
                            {{"the layer's options", layer->forward_.CollectiveHashes()}}));
  return layer;
}

Status Layer::MakeCalls(int64_t hidden, const MoeConfig& config, const LayerOptions& options) {
  MOE_RETURN_IF_ERROR(RefuseTensorTeam(target_, "a layer"));
  MOE_REQUIRE(config.width >= 1 && config.width <= kMaxExtent, "the experts' width is ",
              config.width, ", expected 1 to ", kMaxExtent);
  if (options.trains && target_.ranks)
    return Unsupported("a layer with a group cannot train; a trainer can");
  const bool quantised = options.fp8 || options.packing;
  if (options.trains && quantised)
    return Unsupported("a layer with quantised weights cannot train; a trainer can use FP8");
  MOE_ASSIGN_OR_RETURN(Graph graph, ForwardGraphOfLayer(hidden, config, target_.dtype, options));
  MOE_ASSIGN_OR_RETURN(
      forward_, DirectCall::Create(target_, graph, kForwardOperands, {}, options.max_tokens));
  if (!options.trains && !quantised) return OkStatus();

  MOE_ASSIGN_OR_RETURN(const Graph logical, LogicalLayer(hidden, config, options));
  if (quantised) return MakeQuantisers(logical, options.packing);
  graph = logical;
  MOE_RETURN_IF_ERROR(Differentiate(graph));
  MOE_RETURN_IF_ERROR(UseComputeType(graph, target_.dtype));
  const Halves halves = SplitInHalves(graph, logical.nodes.size());
  Training& training = training_.emplace();
  MOE_ASSIGN_OR_RETURN(training.forward,
                       DirectCall::Create(target_, halves.forward, kForwardOperands, halves.saved,
                                          options.max_tokens));
  MOE_ASSIGN_OR_RETURN(training.backward,
                       DirectCall::Create(target_, halves.backward, kBackwardOperands, halves.saved,
                                          options.max_tokens));
  return OkStatus();
}

Status Layer::MakeQuantisers(const Graph& logical, std::optional<Packing> packing) {
  const PlanOptions& planning = target_.planning;
  for (const ValueId id : QuantisableWeights(logical)) {
    Dims dims = logical.values[id].type.dims;
    if (target_.ranks) {
      MOE_ASSIGN_OR_RETURN(const Placement placement,
                           Placement::Make(dims[0], planning.ranks, planning.expert_ranks));
      dims[0] = std::ssize(placement.ExpertsOf(planning.rank));
    }
    MOE_ASSIGN_OR_RETURN(quantisers_.emplace_back(),
                         WeightQuantiser::Create(target_, dims, packing));
  }
  return OkStatus();
}

Status Layer::QuantiseWeights(const Tensor& weights, const Tensor& codes, const Tensor& scales,
                              Stream& stream) const {
  MOE_REQUIRE(!quantisers_.empty(), "the layer was made without a quantisation");
  const auto found = std::ranges::find(quantisers_, weights.dims, &WeightQuantiser::dims);
  MOE_REQUIRE(found != quantisers_.end(), "weights is ", weights.dims, ", expected w_in's ",
              quantisers_[0].dims(), " or w_out's ", quantisers_[1].dims());
  return found->Run(weights, codes, scales, stream);
}

Status Layer::RequireTraining() const {
  MOE_REQUIRE(training_.has_value(), "the layer was not made to train");
  return OkStatus();
}

StatusOr<int64_t> Layer::TrainingWorkspaceBytes(int64_t tokens) const {
  MOE_RETURN_IF_ERROR(RequireTraining());
  MOE_ASSIGN_OR_RETURN(const int64_t forward, training_->forward.WorkspaceBytes(tokens));
  return std::max(forward, *training_->backward.WorkspaceBytes(tokens));
}

StatusOr<int64_t> Layer::SavedBytes(int64_t tokens) const {
  MOE_RETURN_IF_ERROR(RequireTraining());
  return training_->forward.SavedBytes(tokens);
}

Status Layer::Forward(const LayerTensors& t, std::span<std::byte> workspace, Stream& stream,
                      std::span<std::byte> saved, int64_t most_tokens) const {
  if (!saved.empty()) MOE_RETURN_IF_ERROR(RequireTraining());
  MOE_REQUIRE(!quantisers_.empty() || (!t.w_in_scales.present() && !t.w_out_scales.present()),
              "scales are given, but the layer was made without a quantisation");
  const std::array operands = {&t.x,    &t.router,     &t.expert_ids,  &t.expert_weights,
                               &t.w_in, &t.w_out,      &t.w_in_scales, &t.w_out_scales,
                               &t.y,    &t.logit_bias, &t.w_in_bias,   &t.w_out_bias};
  return (saved.empty() ? forward_ : training_->forward)
      .Run(operands, {workspace, saved}, stream, most_tokens);
}

Status Layer::Backward(const LayerTensors& t, const LayerTensors& d, std::span<std::byte> workspace,
                       Stream& stream, std::span<std::byte> saved) const {
  MOE_RETURN_IF_ERROR(RequireTraining());
  const std::array operands = {&t.x,      &t.router,         &t.expert_ids, &t.expert_weights,
                               &t.w_in,   &t.w_out,          &d.y,          &d.x,
                               &d.router, &d.expert_weights, &d.w_in,       &d.w_out};
  return training_->backward.Run(operands, {workspace, saved}, stream);
}

}  // namespace moe
