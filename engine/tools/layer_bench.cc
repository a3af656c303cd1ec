#include "engine/tools/layer_bench.h"

#include <cmath>
#include <set>
#include <tuple>

#include "ops/defs/fp8/rules.h"
#include "scheduler/executor.h"

namespace moe::tools {
namespace {

// Few tokens touch few experts, so it takes many inputs to sweep the caches.
int InputsFor(int64_t tokens, const DeviceInfo& device) {
  return tokens <= (device.shares_host_memory ? 4 : 128) ? 16 : 2;
}

int64_t BytesOfExperts(const LayerTensors& t) {
  return t.w_in.bytes() + t.w_out.bytes() + t.w_in_scales.bytes() + t.w_out_scales.bytes() +
         t.w_in_bias.bytes() + t.w_out_bias.bytes();
}

// The addresses of a call's tensors, by their ids in the layer's graph.
std::vector<void*> AddressesOf(const Graph& graph, const LayerTensors& t) {
  std::vector<void*> addresses(graph.values.size());
  const std::initializer_list<std::pair<std::string_view, const Tensor*>> operands = {
      {"x", &t.x},
      {"router", &t.router},
      {"w_in", &t.w_in},
      {"w_out", &t.w_out},
      {"y", &t.y},
      {"scales of w_in", &t.w_in_scales},
      {"scales of w_out", &t.w_out_scales},
      {"logit_bias", &t.logit_bias},
      {"w_in_bias", &t.w_in_bias},
      {"w_out_bias", &t.w_out_bias}};
  for (const auto& [name, tensor] : operands) {
    if (tensor->present()) addresses[graph.Find(name)] = tensor->data;
  }
  return addresses;
}

// x, the router and its bias to the ids of the chosen experts.
StatusOr<Graph> BuildRouter(int64_t hidden, const MoeConfig& config) {
  GraphBuilder b;
  const ValueId x = b.Input("x", {DType::kF32, {1, hidden}, Symbol::kTokens});
  const ValueId router = b.Input("router", {DType::kF32, {config.experts, hidden}});
  const ValueId bias = config.biased ? b.Input("bias", {DType::kF32, {config.experts}}) : kAbsent;
  const ValueId logits = b.Apply("linear", {x, router, bias}, {{"f32_output", true}});
  b.Output("ids", b.ApplyAll("route", {logits}, {{"top_k", config.top_k}})[0]);
  return std::move(b).Finish();
}

}  // namespace

StatusOr<std::unique_ptr<LayerBench>> LayerBench::Create(const Target& target, int64_t hidden,
                                                         const MoeConfig& config,
                                                         const LayerOptions& options) {
  auto bench = std::make_unique<LayerBench>();
  bench->hidden_ = hidden;
  bench->config_ = config;
  bench->options_ = {.max_tokens = 1, .fp8 = options.fp8, .packing = options.packing};
  // A layer checks the sizes, before any memory is taken for them.
  MOE_ASSIGN_OR_RETURN(const auto layer, Layer::Create(target, hidden, config, bench->options_));
  MOE_ASSIGN_OR_RETURN(bench->graph_,
                       ForwardGraphOfLayer(hidden, config, target.dtype, bench->options_));
  MOE_ASSIGN_OR_RETURN(bench->storage_, Workbench::Create(target, /*seed=*/0));
  MOE_RETURN_IF_ERROR(bench->DrawWeights(*layer));
  return bench;
}

Status LayerBench::DrawWeights(const Layer& layer) {
  // Small enough to leave the choice of experts even.
  constexpr double kBiasDeviation = 0.02;
  const int64_t experts = config_.experts, width = config_.width;
  LayerTensors& w = weights_;
  MOE_ASSIGN_OR_RETURN(w.router, storage_->Normal({experts, hidden_}, 1 / std::sqrt(hidden_)));
  MOE_RETURN_IF_ERROR(DrawMatrices(layer, {experts, 2 * width, hidden_}, w.w_in, w.w_in_scales));
  MOE_RETURN_IF_ERROR(DrawMatrices(layer, {experts, hidden_, width}, w.w_out, w.w_out_scales));
  if (!config_.biased) return OkStatus();
  const auto bias = [&](const Dims& dims) {
    return storage_->Normal(dims, kBiasDeviation, DType::kF32);
  };
  MOE_ASSIGN_OR_RETURN(w.logit_bias, bias({experts}));
  MOE_ASSIGN_OR_RETURN(w.w_in_bias, bias({experts, 2 * width}));
  MOE_ASSIGN_OR_RETURN(w.w_out_bias, bias({experts, hidden_}));
  return OkStatus();
}

Status LayerBench::DrawMatrices(const Layer& layer, const Dims& dims, Tensor& weights,
                                Tensor& scales) {
  const double deviation = 1 / std::sqrt(dims[2]);
  if (options_.packing) {
    MOE_ASSIGN_OR_RETURN(const auto packed, storage_->Packed(dims, deviation, *options_.packing));
    std::tie(weights, scales) = std::tie(packed[0], packed[1]);
    return OkStatus();
  }
  MOE_ASSIGN_OR_RETURN(weights, storage_->Normal(dims, deviation));
  return options_.fp8 ? Quantise(layer, weights, scales) : OkStatus();
}

Status LayerBench::Quantise(const Layer& layer, Tensor& weights, Tensor& scales) {
  const Tensor wide = weights;
  const std::vector<TensorType> types = defs::QuantisedWeights(wide.dims);
  for (size_t index = 0; Tensor * result : {&weights, &scales}) {
    const TensorType& type = types[index++];
    MOE_ASSIGN_OR_RETURN(const auto memory, storage_->Allocate(type.Bytes()));
    *result = {memory.data(), type.dtype, type.dims};
  }
  MOE_RETURN_IF_ERROR(layer.QuantiseWeights(wide, weights, scales, storage_->stream()));
  return storage_->stream().Synchronize();
}

StatusOr<LayerTiming> LayerBench::Run(int64_t tokens, bool each_launch) const {
  const Target& target = storage_->target();
  LayerOptions options = options_;
  options.max_tokens = tokens;
  MOE_ASSIGN_OR_RETURN(const auto layer, Layer::Create(target, hidden_, config_, options));
  MOE_ASSIGN_OR_RETURN(const auto bench, Workbench::Create(target, /*seed=*/tokens));
  std::vector<LayerTensors> calls(InputsFor(tokens, target.device->info()), weights_);
  for (LayerTensors& call : calls) {
    MOE_ASSIGN_OR_RETURN(call.x, bench->Normal({tokens, hidden_}));
    MOE_ASSIGN_OR_RETURN(call.y, bench->Empty({tokens, hidden_}));
  }
  MOE_ASSIGN_OR_RETURN(const int64_t workspace_bytes, layer->WorkspaceBytes(tokens));
  MOE_ASSIGN_OR_RETURN(const auto workspace, bench->Allocate(workspace_bytes));

  const auto queue = [&] {
    for (const LayerTensors& call : calls) {
      MOE_RETURN_IF_ERROR(layer->Forward(call, workspace, bench->stream()));
    }
    return OkStatus();
  };
  MOE_ASSIGN_OR_RETURN(const double seconds, bench->MedianSeconds(queue));
  LayerTiming timing{.seconds = seconds / std::ssize(calls)};

  MOE_ASSIGN_OR_RETURN(timing.touched_experts, MeanTouchedExperts(*bench, calls));
  const double expert = 3.0 * hidden_ * config_.width;
  const double others = (2.0 * tokens + config_.experts) * hidden_;
  timing.least = {.flops = 2 * expert * tokens * config_.top_k,
                  .bytes = timing.touched_experts * BytesOfExperts(weights_) / config_.experts +
                           others * SizeOf(target.dtype)};
  if (each_launch) {
    MOE_ASSIGN_OR_RETURN(const Plan* plan, layer->PlanFor(tokens));
    MOE_ASSIGN_OR_RETURN(timing.launches, TimeLaunches(*bench, *plan, calls));
  }
  return timing;
}

StatusOr<double> LayerBench::MeanTouchedExperts(Workbench& bench,
                                                std::span<const LayerTensors> calls) const {
  const int64_t tokens = calls.front().x.dims[0];
  std::vector<int32_t> ids(tokens * config_.top_k);
  MOE_ASSIGN_OR_RETURN(const Graph router, BuildRouter(hidden_, config_));
  MOE_ASSIGN_OR_RETURN(const auto chosen, bench.Allocate(std::span(ids).size_bytes()));
  double touched = 0;
  for (const LayerTensors& call : calls) {
    void* const x = call.x.data;
    MOE_ASSIGN_OR_RETURN(
        const auto route,
        config_.biased ? bench.Prepare(router, tokens,
                                       {x, call.router.data, call.logit_bias.data, chosen.data()})
                       : bench.Prepare(router, tokens, {x, call.router.data, chosen.data()}));
    Status status = route();
    status.Update(bench.stream().Copy(ids.data(), chosen.data(), std::ssize(chosen)));
    status.Update(bench.stream().Synchronize());
    MOE_RETURN_IF_ERROR(status);
    touched += std::ssize(std::set(ids.begin(), ids.end()));
  }
  return touched / std::ssize(calls);
}

// Each call has an arena of its own and goes through the plan a launch at a time. A launch never
// writes what it reads, so repeating it leaves the arena as the next one expects it.
StatusOr<std::vector<LayerTiming::Launch>> LayerBench::TimeLaunches(
    Workbench& bench, const Plan& plan, std::span<const LayerTensors> calls) const {
  std::vector<std::vector<void*>> addresses(calls.size());
  std::vector<Bindings> bindings;
  for (size_t i = 0; i < calls.size(); ++i) {
    addresses[i] = AddressesOf(graph_, calls[i]);
    MOE_ASSIGN_OR_RETURN(const auto arena, bench.Allocate(plan.arena_bytes));
    bindings.push_back({addresses[i], arena.data(), plan.bucket});
  }

  std::vector<LayerTiming::Launch> launches;
  for (const Step& step : plan.steps) {
    if (step.kind != Step::Kind::kLaunch) continue;
    Plan alone{.bucket = plan.bucket, .steps = {step}};
    alone.steps.front().stream = StreamKind::kCompute;
    const auto queue = [&] {
      for (const Bindings& one : bindings) {
        MOE_RETURN_IF_ERROR(Executor().Run(alone, one, bench.stream()));
      }
      return OkStatus();
    };
    MOE_ASSIGN_OR_RETURN(const double seconds, bench.MedianSeconds(queue));
    launches.push_back({step.op->name, step.variant, seconds / std::ssize(calls)});
  }
  return launches;
}

}  // namespace moe::tools
