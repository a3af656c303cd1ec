#include "engine/tools/layer_bench.h"

#include <cmath>
#include <set>

#include "ops/defs/fp8/rules.h"
#include "scheduler/executor.h"

namespace moe::tools {
namespace {

// Few tokens touch few experts, so it takes many inputs to sweep the caches.
int InputsFor(int64_t tokens, const DeviceInfo& device) {
  return tokens <= (device.shares_host_memory ? 4 : 128) ? 16 : 2;
}

// x and router to the ids of the chosen experts.
StatusOr<Graph> BuildRouter(int64_t hidden, const MoeConfig& config) {
  GraphBuilder b;
  const ValueId x = b.Input("x", {DType::kF32, {1, hidden}, Symbol::kTokens});
  const ValueId router = b.Input("router", {DType::kF32, {config.experts, hidden}});
  const ValueId logits = b.Apply("linear", {x, router}, {{"f32_output", true}});
  b.Output("ids", b.ApplyAll("route", {logits}, {{"top_k", config.top_k}})[0]);
  return std::move(b).Finish();
}

}  // namespace

StatusOr<std::unique_ptr<LayerBench>> LayerBench::Create(const Target& target, int64_t hidden,
                                                         const MoeConfig& config, bool fp8) {
  // A layer checks the sizes, before any memory is taken for them.
  const LayerOptions options{.max_tokens = 1, .fp8 = fp8};
  MOE_ASSIGN_OR_RETURN(const auto layer, Layer::Create(target, hidden, config, options));
  auto bench = std::make_unique<LayerBench>();
  bench->hidden_ = hidden;
  bench->config_ = config;
  bench->fp8_ = fp8;
  MOE_ASSIGN_OR_RETURN(bench->graph_, ForwardGraphOfLayer(hidden, config, target.dtype, options));
  MOE_ASSIGN_OR_RETURN(bench->storage_, Workbench::Create(target, /*seed=*/0));
  const auto draw = [&](std::string_view name) {
    const Dims& dims = bench->graph_.values[bench->graph_.Find(name)].type.dims;
    return bench->storage_->Normal(dims, 1 / std::sqrt(dims[dims.rank() - 1]));
  };
  MOE_ASSIGN_OR_RETURN(bench->weights_.router, draw("router"));
  MOE_ASSIGN_OR_RETURN(bench->weights_.w_in, draw("w_in"));
  MOE_ASSIGN_OR_RETURN(bench->weights_.w_out, draw("w_out"));
  if (!fp8) return bench;
  LayerTensors& weights = bench->weights_;
  MOE_RETURN_IF_ERROR(bench->Quantise(*layer, weights.w_in, weights.w_in_scales));
  MOE_RETURN_IF_ERROR(bench->Quantise(*layer, weights.w_out, weights.w_out_scales));
  return bench;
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
  MOE_ASSIGN_OR_RETURN(const auto layer, Layer::Create(target, hidden_, config_,
                                                       {.max_tokens = tokens, .fp8 = fp8_}));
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
                  .bytes = timing.touched_experts * expert * SizeOf(weights_.w_in.dtype) +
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
    MOE_ASSIGN_OR_RETURN(
        const auto route,
        bench.Prepare(router, tokens, {call.x.data, call.router.data, chosen.data()}));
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
  std::vector<std::vector<void*>> addresses(calls.size(), std::vector<void*>(graph_.values.size()));
  std::vector<Bindings> bindings;
  for (size_t i = 0; i < calls.size(); ++i) {
    addresses[i][graph_.Find("x")] = calls[i].x.data;
    addresses[i][graph_.Find("router")] = calls[i].router.data;
    addresses[i][graph_.Find("w_in")] = calls[i].w_in.data;
    addresses[i][graph_.Find("w_out")] = calls[i].w_out.data;
    addresses[i][graph_.Find("y")] = calls[i].y.data;
    if (fp8_) {
      addresses[i][graph_.Find("scales of w_in")] = calls[i].w_in_scales.data;
      addresses[i][graph_.Find("scales of w_out")] = calls[i].w_out_scales.data;
    }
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
