#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/c_api.h"
#include "engine/cpp/handle.h"
#include "engine/cpp/ranks.h"
#include "engine/cpp/tensor.h"

namespace moe::inline v1 {

inline std::string_view Version() { return moe_version(); }

// Told how many bytes of the total are done. Returning false cancels the call.
using Progress = std::function<bool(int64_t done, int64_t total)>;

enum class Precision { kBf16 = MOE_BF16, kF32 = MOE_F32 };

enum class Overlap { kAuto = MOE_OVERLAP_AUTO, kOff = MOE_OVERLAP_OFF };

// Where and how to compute.
struct Target {
  std::string device = "auto";  // auto, cpu, cuda or cuda:N
  Precision dtype = Precision::kBf16;
  std::string kernels = "auto";  // auto, portable, invariant, or variants: see moe_target.
  int threads = 0;               // On the CPU; 0 is one a core, shared among a machine's ranks.

  // With a group, Model::Load, Model::Run, Context::Create and Context::Step are collective.
  const Group* group = nullptr;
  std::vector<int32_t> expert_ranks = {};  // The rank of each expert. Empty is even runs, in order.
  Overlap overlap = Overlap::kAuto;
  int chunks = 0;  // That a step's tokens are split into; 0 leaves it to the cost model.

  const moe_allocator* allocator = nullptr;  // Of the device's memory.
  bool writable_weights = false;             // See Model::UpdateWeight.
  // See moe_target. Empty leaves these two to the environment.
  std::string probes = {};  // here, child or skip
  std::string cache = {};   // A folder, or off.
  void* stream = nullptr;   // That may be in a capture.

  int tensor_parallel = 1;  // The ranks of a team, which share their inputs: see moe_target.

  // With a value, Model::Balance can move experts, and make so many more copies in each layer.
  std::optional<int> expert_replicas = {};
};

namespace internal {

inline moe_target ToC(const Target& target) {
  return {sizeof(moe_target),
          target.device.c_str(),
          target.kernels.c_str(),
          static_cast<int32_t>(target.dtype),
          target.threads,
          target.group != nullptr ? target.group->get() : nullptr,
          target.expert_ranks.data(),
          target.expert_ranks.size(),
          static_cast<int32_t>(target.overlap),
          target.chunks,
          target.allocator,
          target.writable_weights ? 1 : 0,
          target.probes.c_str(),
          target.cache.c_str(),
          target.stream,
          target.tensor_parallel,
          target.expert_replicas ? 1 : 0,
          target.expert_replicas.value_or(0)};
}

// A moe_progress_callback whose `user` is ToUser(progress).
inline int Report(void* user, int64_t done, int64_t total) {
  const Progress& progress = *static_cast<const Progress*>(user);
  return progress && !progress(done, total) ? 1 : 0;
}
inline void* ToUser(const Progress& progress) { return const_cast<Progress*>(&progress); }

}  // namespace internal

// Runs every probe that a model or a layer on `target` may need, so that none runs later.
inline Result<void> WarmUp(const Target& target = {}) {
  const moe_target where = internal::ToC(target);
  return internal::Check(moe_warm_up(&where));
}

// Its views live as long as the checkpoint.
struct CheckpointInfo {
  std::string_view family;
  int64_t parameters;
  int64_t stored_bytes;
  // The rest is 0 unless it is a language model.
  int64_t vocabulary;
  int64_t context_length;
  int64_t moe_layers;
  int64_t experts;  // Of every MoE layer, as is top_k; 0 where they differ.
  int64_t top_k;
  std::span<const int32_t> stop_tokens;
};

// A graph and its weights, mapped from disk. Thread-safe.
class Checkpoint {
 public:
  // A .moe file or a Hugging Face folder, which must not change while it is open.
  static Result<Checkpoint> Open(const std::filesystem::path& path) {
    return internal::Receive<Checkpoint, moe_checkpoint*>(moe_checkpoint_open, path.c_str());
  }
  // The model of a Hugging Face config.json, with new weights.
  static Result<Checkpoint> FromConfig(const std::filesystem::path& path, uint64_t seed = 0) {
    return internal::Receive<Checkpoint, moe_checkpoint*>(moe_checkpoint_from_config, path.c_str(),
                                                          seed);
  }
  explicit Checkpoint(moe_checkpoint* handle) : handle_(handle) {}

  CheckpointInfo info() const {
    auto info = internal::Sized<moe_checkpoint_info>();
    internal::Check(moe_checkpoint_get_info(get(), &info)).value();  // Fails only after a move.
    return {info.family,     info.parameters,     info.stored_bytes,
            info.vocabulary, info.context_length, info.moe_layers,
            info.experts,    info.top_k,          {info.stop_tokens, info.stop_token_count}};
  }

  // The same model with its routed experts in `scheme`, such as "int4". See
  // moe_checkpoint_quantise.
  Result<Checkpoint> Quantise(const std::string& scheme, const Progress& progress = {}) const {
    return internal::Receive<Checkpoint, moe_checkpoint*>(moe_checkpoint_quantise, get(),
                                                          scheme.c_str(), internal::Report,
                                                          internal::ToUser(progress));
  }

  // Writes a .moe file. A failure leaves an earlier file at `path` whole.
  Result<void> Save(const std::filesystem::path& path, const Progress& progress = {}) const {
    return internal::Check(
        moe_checkpoint_save(get(), path.c_str(), internal::Report, internal::ToUser(progress)));
  }

  // Writes a folder that transformers loads. Weights keep their stored type unless one is given.
  Result<void> Export(const std::filesystem::path& folder, std::optional<Precision> dtype = {},
                      const Progress& progress = {}) const {
    const uint32_t flags = dtype == Precision::kF32 ? MOE_EXPORT_F32 : MOE_EXPORT_BF16;
    return internal::Check(moe_checkpoint_export(get(), folder.c_str(), dtype ? flags : 0,
                                                 internal::Report, internal::ToUser(progress)));
  }

  // Reads every tensor of a .moe file and compares its hash.
  Result<void> Verify(const Progress& progress = {}) const {
    return internal::Check(
        moe_checkpoint_verify(get(), internal::Report, internal::ToUser(progress)));
  }

  const moe_checkpoint* get() const { return handle_.get(); }

 private:
  internal::Handle<moe_checkpoint, moe_checkpoint_free> handle_;
};

struct RoutingOptions {
  bool record = false;
  bool replay = false;

  uint32_t flags() const {
    return (record ? MOE_RECORD_ROUTING : 0) | (replay ? MOE_REPLAY_ROUTING : 0);
  }
};

// A checkpoint's weights on a device. Thread-safe, unless its target has a group.
class Model {
 public:
  static Result<Model> Load(const Checkpoint& checkpoint, const Target& target = {},
                            const Progress& progress = {}) {
    const moe_target where = internal::ToC(target);
    return internal::Receive<Model, moe_model*>(moe_model_load, checkpoint.get(), &where,
                                                internal::Report, internal::ToUser(progress));
  }
  explicit Model(moe_model* handle) : handle_(handle) {}

  // "cpu" or "cuda"
  std::string_view device_kind() const { return moe_model_device_kind(get()); }
  std::string_view device_name() const { return moe_model_device_name(get()); }

  // Runs the graph once on host tensors, and waits. A language model takes input_ids
  // [batch, length] and gives f32 logits [batch, length, vocabulary].
  Result<Tensors> Run(const std::vector<NamedView>& inputs, RoutingOptions routing = {}) const {
    const std::vector<moe_named_tensor> tensors = internal::ToC(inputs);
    return internal::Receive<Tensors, moe_tensors*>(moe_model_run, get(), tensors.data(),
                                                    tensors.size(), routing.flags());
  }

  // Overwrites a weight where it lies. See moe_model_update_weight.
  Result<void> UpdateWeight(const std::string& name, const TensorView& weight,
                            void* stream = nullptr) {
    const DLTensor tensor = weight.dlpack();
    return internal::Check(moe_model_update_weight(handle_.get(), name.c_str(), &tensor, stream));
  }

  // Collective. Evens out the ranks' work for this rank's `load`. See moe_model_balance.
  Result<moe_balance> Balance(std::span<const int64_t> load) {
    auto balance = internal::Sized<moe_balance>();
    if (moe_error* error = moe_model_balance(handle_.get(), load.data(), load.size(), &balance))
      return internal::Take(error);
    return balance;
  }

  const moe_model* get() const { return handle_.get(); }

 private:
  internal::Handle<moe_model, moe_model_free> handle_;
};

}  // namespace moe::inline v1
