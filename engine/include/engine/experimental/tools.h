// UNSTABLE: the C++ wrapper of engine/experimental/c_api.h, which describes each call and its JSON.
// Any release may change or remove these.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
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

inline Result<Checkpoint> RandomCheckpoint(const std::filesystem::path& config_json,
                                           uint64_t seed = 0) {
  return internal::Receive<Checkpoint, moe_checkpoint*>(moe_experimental_random_checkpoint,
                                                        config_json.c_str(), seed);
}

inline Result<std::string> Describe(const Checkpoint& checkpoint, const Target& target = {}) {
  const moe_target where = internal::ToC(target);
  return internal::ReceiveBuffer<std::string>(moe_experimental_describe, checkpoint.get(), &where);
}

inline Result<std::string> PrintGraph(const Checkpoint& checkpoint, bool dot = false) {
  return internal::ReceiveBuffer<std::string>(moe_experimental_print_graph, checkpoint.get(),
                                              dot ? MOE_EXPERIMENTAL_DOT : 0);
}

inline Result<std::string> Plan(const Checkpoint& checkpoint, const Target& target, int64_t tokens,
                                bool decode = false) {
  const moe_target where = internal::ToC(target);
  return internal::ReceiveBuffer<std::string>(moe_experimental_plan, checkpoint.get(), &where,
                                              tokens, decode ? MOE_EXPERIMENTAL_DECODE : 0);
}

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
  explicit LayerBench(moe_experimental_layer_bench* handle) : handle_(handle) {}

  Result<std::string> Run(int64_t tokens, bool time_steps = false) {
    return internal::ReceiveBuffer<std::string>(moe_experimental_layer_bench_run, handle_.get(),
                                                tokens,
                                                time_steps ? MOE_EXPERIMENTAL_TIME_STEPS : 0);
  }

 private:
  internal::Handle<moe_experimental_layer_bench, moe_experimental_layer_bench_free> handle_;
};

}  // namespace moe::inline v1::experimental
