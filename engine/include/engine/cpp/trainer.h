#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/cpp/handle.h"
#include "engine/cpp/model.h"
#include "engine/cpp/tensor.h"
#include "engine/train.h"

namespace moe::inline v1 {

// A target that counts for nothing.
inline constexpr int32_t kIgnore = -100;

enum class Algorithm { kAdamW = MOE_ADAMW, kSgd = MOE_SGD };

// What an update does. See moe_optimiser.
struct Optimiser {
  Algorithm algorithm = Algorithm::kAdamW;
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double momentum = 0;  // Of SGD.
  double weight_decay = 0;
  bool decay_vectors = false;
  double max_norm = 0;  // 0 never clips.

  int64_t warmup_steps = 0;
  int64_t cosine_steps = 0;  // 0 keeps the rate constant.
  double final_rate = 0;

  double balance_loss = 0;
  double z_loss = 0;
  double bias_rate = 0;
};

// See moe_fp8_recipe.
enum class Fp8Recipe {
  kNone = MOE_FP8_NONE,
  kCurrent = MOE_FP8_CURRENT,
  kDelayed = MOE_FP8_DELAYED,
  kBlock = MOE_FP8_BLOCK,
};

struct TrainerOptions {
  int64_t max_tokens = 2048;                // Of one Forward on one rank.
  std::optional<Optimiser> optimiser = {};  // Default: the checkpoint's on a resume.
  std::vector<std::string> frozen = {};     // Names of parameters, with * for any characters.
  bool own_loss = false;  // A language model gives `logits`, and takes no targets.
  bool recompute = false;
  bool input_gradients = false;
  bool resume = false;
  RoutingOptions routing = {};
  Fp8Recipe fp8 = Fp8Recipe::kNone;  // Of the experts' products.
  int32_t amax_history = 0;          // The updates that kDelayed remembers. Default 16.
};

using Losses = moe_losses;
using UpdateReport = moe_update;

// Its views live as long as the trainer.
struct ParameterInfo {
  std::string_view name;
  std::span<const int64_t> shape;
  bool trained;

  size_t size() const {
    size_t count = 1;
    for (const int64_t extent : shape) count *= static_cast<size_t>(extent);
    return count;
  }
};

struct SaveOptions {
  std::string note = {};  // Comes back as Trainer::note() on a resume.
  bool weights_only = false;
};

namespace internal {

// Copies the fields that both forms of an optimiser have in one type.
template <typename From, typename To>
To WithSettingsOf(const From& from, To to) {
  to.learning_rate = from.learning_rate;
  to.beta1 = from.beta1;
  to.beta2 = from.beta2;
  to.epsilon = from.epsilon;
  to.momentum = from.momentum;
  to.weight_decay = from.weight_decay;
  to.max_norm = from.max_norm;
  to.warmup_steps = from.warmup_steps;
  to.cosine_steps = from.cosine_steps;
  to.final_rate = from.final_rate;
  to.balance_loss = from.balance_loss;
  to.z_loss = from.z_loss;
  to.bias_rate = from.bias_rate;
  return to;
}

inline moe_optimiser ToC(const Optimiser& optimiser) {
  auto settings = WithSettingsOf(optimiser, Sized<moe_optimiser>());
  settings.algorithm = static_cast<int32_t>(optimiser.algorithm);
  settings.decay_vectors = optimiser.decay_vectors ? 1 : 0;
  return settings;
}

}  // namespace internal

// A model with its gradients and optimiser. One thread at a time. With a group in its target, every
// call that is not const is collective, except Outputs.
//
//   auto trainer = moe::Trainer::Create(checkpoint).value();
//   const double loss = trainer.Forward({{"input_ids", ids}})->cross_entropy;
//   trainer.Backward().value();
//   trainer.Update().value();
class Trainer {
 public:
  static Result<Trainer> Create(const Checkpoint& checkpoint, const TrainerOptions& options = {},
                                const Target& target = {}, const Progress& progress = {}) {
    const moe_target where = internal::ToC(target);
    const moe_optimiser optimiser = internal::ToC(options.optimiser.value_or(Optimiser{}));
    std::vector<const char*> frozen;
    frozen.reserve(options.frozen.size());
    for (const std::string& pattern : options.frozen) frozen.push_back(pattern.c_str());
    const uint64_t flags = options.routing.flags() | (options.own_loss ? MOE_OWN_LOSS : 0) |
                           (options.recompute ? MOE_RECOMPUTE : 0) |
                           (options.input_gradients ? MOE_INPUT_GRADIENTS : 0) |
                           (options.resume ? MOE_RESUME : 0);
    const moe_trainer_options settings{sizeof settings,
                                       options.max_tokens,
                                       flags,
                                       options.optimiser ? &optimiser : nullptr,
                                       frozen.data(),
                                       frozen.size(),
                                       static_cast<int32_t>(options.fp8),
                                       options.amax_history};
    return internal::Receive<Trainer, moe_trainer*>(moe_trainer_create, checkpoint.get(), &where,
                                                    &settings, internal::Report,
                                                    internal::ToUser(progress));
  }
  explicit Trainer(moe_trainer* handle) : handle_(handle) {}

  // See moe_trainer_forward for the inputs.
  Result<Losses> Forward(const std::vector<NamedView>& inputs) { return Run(inputs, 0); }
  // Forward, but with no Backward to follow.
  Result<Losses> Evaluate(const std::vector<NamedView>& inputs) {
    return Run(inputs, MOE_EVALUATE);
  }
  // This rank's, of the last Forward or Evaluate, and of the Backward after it.
  Result<Tensors> Outputs() {
    return internal::Receive<Tensors, moe_tensors*>(moe_trainer_get_outputs, get());
  }

  // Adds `scale` times the gradients of the last Forward. A loss of the caller's own comes as its
  // gradient for each output.
  Result<void> Backward(const std::vector<NamedView>& output_gradients = {}, double scale = 1) {
    const std::vector<moe_named_tensor> tensors = internal::ToC(output_gradients);
    return internal::Check(moe_trainer_backward(get(), tensors.data(), tensors.size(), scale));
  }

  // Takes a step of the optimiser, and clears the gradients.
  Result<UpdateReport> Update() {
    auto report = internal::Sized<UpdateReport>();
    if (moe_error* error = moe_trainer_update(get(), &report)) return internal::Take(error);
    return report;
  }
  Result<void> ClearGradients() { return internal::Check(moe_trainer_clear_gradients(get())); }

  Optimiser optimiser() const {
    auto settings = internal::Sized<moe_optimiser>();
    internal::Check(moe_trainer_get_optimiser(get(), &settings)).value();
    return internal::WithSettingsOf(
        settings, Optimiser{.algorithm = static_cast<Algorithm>(settings.algorithm),
                            .decay_vectors = settings.decay_vectors != 0});
  }
  Result<void> SetOptimiser(const Optimiser& optimiser) {
    const moe_optimiser settings = internal::ToC(optimiser);
    return internal::Check(moe_trainer_set_optimiser(get(), &settings));
  }

  std::vector<ParameterInfo> parameters() const {
    std::vector<ParameterInfo> all;
    for (size_t index = 0; index < info().parameter_count; ++index) {
      auto one = internal::Sized<moe_parameter_info>();
      internal::Check(moe_trainer_get_parameter_info(get(), index, &one)).value();
      all.push_back({one.name, {one.shape, static_cast<size_t>(one.rank)}, one.trained != 0});
    }
    return all;
  }
  // Whole tensors, in f32.
  Result<std::vector<float>> Parameter(const std::string& name) { return Read(name, MOE_VALUE); }
  Result<std::vector<float>> Gradient(const std::string& name) { return Read(name, MOE_GRADIENT); }
  Result<void> SetParameter(const std::string& name, std::span<const float> elements) {
    return internal::Check(
        moe_trainer_write(get(), name.c_str(), MOE_VALUE, elements.data(), elements.size()));
  }
  Result<void> SetGradient(const std::string& name, std::span<const float> elements) {
    return internal::Check(
        moe_trainer_write(get(), name.c_str(), MOE_GRADIENT, elements.data(), elements.size()));
  }

  // How often each expert of each MoE layer was chosen for the last update.
  Result<std::vector<int64_t>> Load() const {
    return internal::ReceiveBuffer<std::vector<int64_t>>(moe_trainer_get_load, get());
  }

  // Writes a .moe file. A failure or a crash leaves an earlier file at `path` whole.
  Result<void> Save(const std::filesystem::path& path, const SaveOptions& options = {}) {
    return internal::Check(moe_trainer_save(get(), path.c_str(), options.note.c_str(),
                                            options.weights_only ? MOE_WEIGHTS_ONLY : 0));
  }

  std::string_view device_kind() const { return info().device_kind; }
  std::string_view device_name() const { return info().device_name; }
  int64_t device_bytes() const { return info().device_bytes; }
  int64_t steps() const { return info().steps; }
  std::string_view note() const { return info().note; }

  moe_trainer* get() { return handle_.get(); }
  const moe_trainer* get() const { return handle_.get(); }

 private:
  moe_trainer_info info() const {
    auto info = internal::Sized<moe_trainer_info>();
    internal::Check(moe_trainer_get_info(get(), &info)).value();  // Fails only after a move.
    return info;
  }

  Result<Losses> Run(const std::vector<NamedView>& inputs, uint32_t flags) {
    const std::vector<moe_named_tensor> tensors = internal::ToC(inputs);
    auto losses = internal::Sized<Losses>();
    moe_error* error = moe_trainer_forward(get(), tensors.data(), tensors.size(), flags, &losses);
    if (error != nullptr) return internal::Take(error);
    return losses;
  }

  Result<std::vector<float>> Read(const std::string& name, moe_aspect aspect) {
    std::vector<float> elements;
    for (const ParameterInfo& parameter : parameters()) {
      if (parameter.name == name) elements.resize(parameter.size());
    }
    moe_error* error =
        moe_trainer_read(get(), name.c_str(), aspect, elements.data(), elements.size());
    if (error != nullptr) return internal::Take(error);
    return elements;
  }

  internal::Handle<moe_trainer, moe_trainer_free> handle_;
};

}  // namespace moe::inline v1
