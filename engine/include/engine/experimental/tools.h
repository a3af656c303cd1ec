// UNSTABLE: the C++ wrapper of engine/experimental/c_api.h, which describes each call and its JSON.
// Any release may change or remove these.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "engine/engine.h"
#include "engine/experimental/c_api.h"

namespace moe::inline v1::experimental {

inline Result<Tensors> ReadSafetensors(const std::filesystem::path& path) {
  return internal::Receive<Tensors, moe_tensors*>(moe_experimental_read_safetensors, path.c_str());
}

inline Result<void> WriteSafetensors(const std::filesystem::path& path,
                                     const std::vector<NamedView>& views) {
  const std::vector<moe_named_tensor> tensors = internal::ToC(views);
  return internal::Check(
      moe_experimental_write_safetensors(path.c_str(), tensors.data(), tensors.size()));
}

inline Result<void> WriteFile(const std::filesystem::path& path, std::string_view bytes) {
  return internal::Check(moe_experimental_write_file(path.c_str(), bytes.data(), bytes.size()));
}

inline Result<Checkpoint> RandomCheckpoint(const std::filesystem::path& config_json,
                                           uint64_t seed = 0) {
  return internal::Receive<Checkpoint, moe_checkpoint*>(moe_experimental_random_checkpoint,
                                                        config_json.c_str(), seed);
}

inline Result<std::string> Describe(const Checkpoint& checkpoint, const Target& target = {}) {
  const moe_target where = internal::ToC(target);
  return internal::ReceiveBuffer<std::string>(moe_experimental_describe, checkpoint.get(), &where);
}

inline Result<std::string> IgnoredSettings(const Checkpoint& checkpoint) {
  return internal::ReceiveBuffer<std::string>(moe_experimental_ignored_settings, checkpoint.get());
}

inline Result<std::string> IgnoredTrainingSettings(const Checkpoint& checkpoint) {
  return internal::ReceiveBuffer<std::string>(moe_experimental_ignored_training_settings,
                                              checkpoint.get());
}

inline Result<std::string> PrintGraph(const Checkpoint& checkpoint, bool dot = false) {
  return internal::ReceiveBuffer<std::string>(moe_experimental_print_graph, checkpoint.get(),
                                              dot ? MOE_EXPERIMENTAL_DOT : 0);
}

struct PlanOptions {
  int64_t tokens = 1;
  int ranks = 1;
  bool decode = false;
  bool train = false;
  bool recompute = false;
  bool as_h100 = false;
  bool summary = false;
  double link_bytes_per_second = 0;
  double link_latency_seconds = 0;
  Fp8Recipe fp8 = Fp8Recipe::kNone;
};

inline Result<std::string> Plan(const Checkpoint& checkpoint, const Target& target,
                                const PlanOptions& options = {}) {
  const moe_target where = internal::ToC(target);
  const uint32_t flags = (options.decode ? MOE_EXPERIMENTAL_DECODE : 0) |
                         (options.train ? MOE_EXPERIMENTAL_TRAIN : 0) |
                         (options.recompute ? MOE_EXPERIMENTAL_RECOMPUTE : 0) |
                         (options.as_h100 ? MOE_EXPERIMENTAL_AS_H100 : 0) |
                         (options.summary ? MOE_EXPERIMENTAL_SUMMARY : 0);
  const moe_experimental_plan_options wanted = {sizeof wanted,
                                                options.tokens,
                                                options.ranks,
                                                flags,
                                                options.link_bytes_per_second,
                                                options.link_latency_seconds,
                                                static_cast<int64_t>(options.fp8)};
  return internal::ReceiveBuffer<std::string>(moe_experimental_plan, checkpoint.get(), &where,
                                              &wanted);
}

class Trace {
 public:
  static Result<Trace> Create(const Model& model) {
    return internal::Receive<Trace, moe_experimental_trace*>(moe_experimental_trace_create,
                                                             model.get());
  }
  explicit Trace(moe_experimental_trace* handle) : handle_(handle) {}

  // Model::Run, traced.
  Result<Tensors> Run(const std::vector<NamedView>& inputs, RoutingOptions routing = {}) {
    const std::vector<moe_named_tensor> tensors = internal::ToC(inputs);
    return internal::Receive<Tensors, moe_tensors*>(
        moe_experimental_trace_run, handle_.get(), tensors.data(), tensors.size(), routing.flags());
  }
  // Traces the context's later steps.
  Result<void> Follow(Context& context) {
    return internal::Check(moe_experimental_trace_context(handle_.get(), context.get()));
  }
  // Collective.
  Result<std::string> ToJson() const {
    return internal::ReceiveBuffer<std::string>(moe_experimental_trace_to_json, handle_.get());
  }

 private:
  internal::Handle<moe_experimental_trace, moe_experimental_trace_free> handle_;
};

inline Result<std::string> MeasureCeilings(const Target& target = {}) {
  const moe_target where = internal::ToC(target);
  return internal::ReceiveBuffer<std::string>(moe_experimental_measure_ceilings, &where);
}

class LayerBench {
 public:
  static Result<LayerBench> Create(const LayerOptions& options, const Target& target = {}) {
    const moe_layer_options sizes = internal::ToC(options);
    const moe_target where = internal::ToC(target);
    return internal::Receive<LayerBench, moe_experimental_layer_bench*>(
        moe_experimental_layer_bench_create, &sizes, &where);
  }
  static Result<LayerBench> CreateBiased(const LayerOptions& options, double limit, double slope,
                                         double shift, const Target& target = {}) {
    const moe_layer_options sizes = internal::ToC(options);
    const moe_target where = internal::ToC(target);
    return internal::Receive<LayerBench, moe_experimental_layer_bench*>(
        moe_experimental_layer_bench_create_biased, &sizes, limit, slope, shift, &where);
  }
  explicit LayerBench(moe_experimental_layer_bench* handle) : handle_(handle) {}

  Result<std::string> Run(int64_t tokens, bool time_steps = false) {
    return internal::ReceiveBuffer<std::string>(moe_experimental_layer_bench_run, handle_.get(),
                                                tokens,
                                                time_steps ? MOE_EXPERIMENTAL_TIME_STEPS : 0);
  }

 private:
  internal::Handle<moe_experimental_layer_bench, moe_experimental_layer_bench_free> handle_;
};

class OverlapBench {
 public:
  static Result<OverlapBench> Create(const LayerOptions& options, int ranks,
                                     const Target& target = {}) {
    const moe_layer_options sizes = internal::ToC(options);
    const moe_target where = internal::ToC(target);
    return internal::Receive<OverlapBench, moe_experimental_overlap_bench*>(
        moe_experimental_overlap_bench_create, &sizes, ranks, &where);
  }
  explicit OverlapBench(moe_experimental_overlap_bench* handle) : handle_(handle) {}

  Result<std::string> Run(int64_t tokens, double link_bytes_per_second, bool trace = false,
                          bool train = false, bool padded = false) {
    const uint32_t flags = (trace ? MOE_EXPERIMENTAL_TRACE : 0) |
                           (train ? MOE_EXPERIMENTAL_TRAIN : 0) |
                           (padded ? MOE_EXPERIMENTAL_PADDED : 0);
    return internal::ReceiveBuffer<std::string>(moe_experimental_overlap_bench_run, handle_.get(),
                                                tokens, link_bytes_per_second, flags);
  }

 private:
  internal::Handle<moe_experimental_overlap_bench, moe_experimental_overlap_bench_free> handle_;
};

}  // namespace moe::inline v1::experimental
