#include "engine/layer.h"

#include "graph/passes/differentiate.h"
#include "graph/passes/halves.h"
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

}  // namespace

StatusOr<std::unique_ptr<Layer>> Layer::Create(Target target, int64_t hidden,
                                               const MoeConfig& config, int64_t max_tokens,
                                               bool trains) {
  MOE_REQUIRE(config.width >= 1 && config.width <= kMaxExtent, "the experts' width is ",
              config.width, ", expected 1 to ", kMaxExtent);
  MOE_ASSIGN_OR_RETURN(const Graph logical, BuildMoeLayer(hidden, config));
  auto layer = std::make_unique<Layer>();
  const auto forward = [&](const Graph& graph, std::vector<ValueId> saved) {
    return DirectCall::Create(target, graph, {"x", "router", "w_in", "w_out", "y"},
                              std::move(saved), max_tokens);
  };
  Graph graph = logical;
  MOE_RETURN_IF_ERROR(UseComputeType(graph, target.dtype));
  MOE_ASSIGN_OR_RETURN(layer->forward_, forward(graph, {}));

  if (trains) {
    graph = logical;
    MOE_RETURN_IF_ERROR(Differentiate(graph));
    MOE_RETURN_IF_ERROR(UseComputeType(graph, target.dtype));
    const Halves halves = SplitInHalves(graph, logical.nodes.size());
    Training& training = layer->training_.emplace();
    MOE_ASSIGN_OR_RETURN(training.forward, forward(halves.forward, halves.saved));
    MOE_ASSIGN_OR_RETURN(training.backward,
                         DirectCall::Create(target, halves.backward,
                                            {"x", "router", "w_in", "w_out", "grad.y", "grad.x",
                                             "grad.router", "grad.w_in", "grad.w_out"},
                                            halves.saved, max_tokens));
  }
  layer->target_ = std::move(target);
  return layer;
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
                      std::span<std::byte> saved) const {
  if (!saved.empty()) MOE_RETURN_IF_ERROR(RequireTraining());
  const std::array operands = {&t.x, &t.router, &t.w_in, &t.w_out, &t.y};
  return (saved.empty() ? forward_ : training_->forward).Run(operands, {workspace, saved}, stream);
}

Status Layer::Backward(const LayerTensors& t, const LayerTensors& gradients,
                       std::span<std::byte> workspace, Stream& stream,
                       std::span<std::byte> saved) const {
  MOE_RETURN_IF_ERROR(RequireTraining());
  const std::array operands = {
      &t.x,         &t.router,         &t.w_in,         &t.w_out,        &gradients.y,
      &gradients.x, &gradients.router, &gradients.w_in, &gradients.w_out};
  return training_->backward.Run(operands, {workspace, saved}, stream);
}

}  // namespace moe
