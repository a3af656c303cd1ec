#include "engine/train.h"

#include "engine/api/boundary.h"
#include "engine/api/conversions.h"
#include "engine/api/handles.h"
#include "engine/train/trainer.h"

struct moe_trainer {
  std::unique_ptr<moe::Trainer> trainer;
  std::vector<moe::ValueId> parameters;
};

namespace moe::api {
namespace {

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

StatusOr<OptimiserConfig> ToOptimiser(const moe_optimiser* given) {
  MOE_READ_STRUCT("optimiser", given);
  MOE_REQUIRE(given->algorithm == MOE_ADAMW || given->algorithm == MOE_SGD, "the algorithm is ",
              given->algorithm, ", expected MOE_ADAMW or MOE_SGD");
  return WithSettingsOf(*given, OptimiserConfig{.sgd = given->algorithm == MOE_SGD,
                                                .decay_vectors = given->decay_vectors != 0});
}

Status FillOptimiser(moe_optimiser* target, const OptimiserConfig& config) {
  return FillStruct(
      "optimiser", target,
      WithSettingsOf(config, moe_optimiser{.algorithm = config.sgd ? MOE_SGD : MOE_ADAMW,
                                           .decay_vectors = config.decay_vectors ? 1 : 0}));
}

StatusOr<TrainerOptions> ToTrainerOptions(const moe_trainer_options* pointer) {
  MOE_ASSIGN_OR_RETURN(const moe_trainer_options given, OrDefaults("options", pointer));
  MOE_RETURN_IF_ERROR(
      CheckFlags(given.flags, MOE_OWN_LOSS | MOE_RECOMPUTE | MOE_INPUT_GRADIENTS | MOE_RESUME |
                                  uint64_t{MOE_RECORD_ROUTING | MOE_REPLAY_ROUTING}));
  MOE_REQUIRE_ARRAY(given.frozen, given.frozen_count);
  const auto has = [&](uint64_t flag) { return (given.flags & flag) != 0; };
  TrainerOptions options{.training = {.own_loss = has(MOE_OWN_LOSS),
                                      .recompute = has(MOE_RECOMPUTE),
                                      .input_gradients = has(MOE_INPUT_GRADIENTS),
                                      .record_routing = has(MOE_RECORD_ROUTING),
                                      .replay_routing = has(MOE_REPLAY_ROUTING)},
                         .resume = has(MOE_RESUME),
                         .saved_optimiser = given.optimiser == nullptr};
  if (given.max_tokens != 0) options.training.max_tokens = given.max_tokens;
  MOE_ASSIGN_OR_RETURN(options.training.fp8, ToFp8Recipe(given.fp8));
  if (given.amax_history != 0) {
    MOE_REQUIRE(given.fp8 == MOE_FP8_DELAYED, "only MOE_FP8_DELAYED has an amax_history");
    options.training.amax_history = given.amax_history;
  }
  if (given.optimiser != nullptr) {
    MOE_ASSIGN_OR_RETURN(options.training.optimiser, ToOptimiser(given.optimiser));
  }
  for (const char* pattern : std::span(given.frozen, given.frozen_count)) {
    MOE_REQUIRE(pattern != nullptr, "a pattern of frozen parameters is NULL");
    options.training.frozen.emplace_back(pattern);
  }
  return options;
}

// Guard, for a collective call. As with ProduceTogether, the trainer tells the peers of its own
// refusals, and any other failure aborts the group.
template <typename Convert, typename Run>
moe_error* Together(moe_trainer* handle, const Convert& convert, const Run& run) noexcept {
  bool peers_know = false;
  moe_error* error = Guard([&]() -> Status {
    MOE_REQUIRE(handle != nullptr, "trainer is NULL");
    MOE_ASSIGN_OR_RETURN(const auto arguments, convert());
    Status status = run(*handle->trainer, arguments);
    peers_know = true;
    return status;
  });
  return peers_know || handle == nullptr
             ? error
             : AbortOn(error, handle->trainer->machine().target().ranks.get());
}

// Whether it asks for the gradient.
StatusOr<bool> ToAspect(const char* name, int32_t aspect, const float* elements, size_t count) {
  MOE_REQUIRE_POINTER(name);
  MOE_REQUIRE_ARRAY(elements, count);
  MOE_REQUIRE(aspect == MOE_VALUE || aspect == MOE_GRADIENT, "aspect is ", aspect,
              ", expected MOE_VALUE or MOE_GRADIENT");
  return aspect == MOE_GRADIENT;
}

// Checks a struct for results that may be left out, before anything is done.
template <typename Struct>
Status CheckOptionalResult(std::string_view name, const Struct* target) {
  return target == nullptr ? OkStatus()
                           : CheckStructSize(name, target->struct_size, kFirstSize<Struct>);
}

}  // namespace

extern "C" {

MOE_API moe_error* moe_optimiser_get_defaults(moe_optimiser* optimiser) {
  return Guard([&] { return FillOptimiser(optimiser, {}); });
}

MOE_API moe_error* moe_trainer_create(const moe_checkpoint* checkpoint, const moe_target* target,
                                      const moe_trainer_options* options,
                                      moe_progress_callback progress, void* user,
                                      moe_trainer** trainer) {
  using Arguments = std::pair<TargetOptions, TrainerOptions>;
  const auto convert = [&]() -> StatusOr<Arguments> {
    MOE_REQUIRE_POINTER(checkpoint);
    Arguments arguments;
    MOE_ASSIGN_OR_RETURN(arguments.first, ToTargetOptions(target));
    MOE_ASSIGN_OR_RETURN(arguments.second, ToTrainerOptions(options));
    return arguments;
  };
  const auto create = [&](const Arguments& arguments) -> StatusOr<moe_trainer*> {
    MOE_ASSIGN_OR_RETURN(const Target opened, Target::Open(arguments.first));
    MOE_ASSIGN_OR_RETURN(auto made, Trainer::Create(*checkpoint->checkpoint, opened,
                                                    arguments.second, ToProgress(progress, user)));
    std::vector<ValueId> parameters = made->checkpoint().graph.WithRole(Role::kParameter);
    return new moe_trainer{std::move(made), std::move(parameters)};
  };
  return ProduceTogether(trainer, RanksOf(target), convert, create);
}

MOE_API void moe_trainer_free(moe_trainer* trainer) { delete trainer; }

MOE_API moe_error* moe_trainer_forward(moe_trainer* trainer, const moe_named_tensor* inputs,
                                       size_t input_count, uint32_t flags, moe_losses* losses) {
  const auto convert = [&]() -> StatusOr<NamedViews> {
    MOE_RETURN_IF_ERROR(CheckFlags(flags, MOE_EVALUATE));
    MOE_RETURN_IF_ERROR(CheckOptionalResult("losses", losses));
    return ToHostViews(inputs, input_count);
  };
  return Together(trainer, convert, [&](Trainer& self, const NamedViews& views) -> Status {
    MOE_ASSIGN_OR_RETURN(const Losses got, self.Forward(views, flags == MOE_EVALUATE));
    if (losses == nullptr) return OkStatus();
    return FillStruct("losses", losses,
                      {0, got.cross_entropy, got.balance, got.z, got.targets, got.tokens});
  });
}

MOE_API moe_error* moe_trainer_get_outputs(moe_trainer* trainer, moe_tensors** outputs) {
  return Produce(outputs, [&]() -> StatusOr<moe_tensors*> {
    MOE_REQUIRE_POINTER(trainer);
    MOE_ASSIGN_OR_RETURN(NamedResults results, trainer->trainer->Outputs());
    return NewTensors(std::move(results));
  });
}

MOE_API moe_error* moe_trainer_backward(moe_trainer* trainer,
                                        const moe_named_tensor* output_gradients, size_t count,
                                        double scale) {
  return Together(
      trainer, [&] { return ToHostViews(output_gradients, count); },
      [&](Trainer& self, const NamedViews& views) { return self.Backward(views, scale); });
}

MOE_API moe_error* moe_trainer_update(moe_trainer* trainer, moe_update* update) {
  const auto convert = [&]() -> StatusOr<bool> {
    MOE_RETURN_IF_ERROR(CheckOptionalResult("update", update));
    return update != nullptr;
  };
  return Together(trainer, convert, [&](Trainer& self, bool wanted) -> Status {
    MOE_ASSIGN_OR_RETURN(const UpdateReport got, self.Update());
    if (!wanted) return OkStatus();
    return FillStruct("update", update,
                      {0, self.record().steps, got.skipped ? 1 : 0, got.gradient_norm,
                       got.learning_rate, got.imbalance});
  });
}

MOE_API moe_error* moe_trainer_clear_gradients(moe_trainer* trainer) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(trainer);
    return trainer->trainer->ClearGradients();
  });
}

MOE_API moe_error* moe_trainer_get_optimiser(const moe_trainer* trainer, moe_optimiser* optimiser) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(trainer);
    return FillOptimiser(optimiser, trainer->trainer->record().optimiser);
  });
}

MOE_API moe_error* moe_trainer_set_optimiser(moe_trainer* trainer, const moe_optimiser* optimiser) {
  return Together(
      trainer, [&] { return ToOptimiser(optimiser); },
      [](Trainer& self, const OptimiserConfig& config) { return self.SetOptimiser(config); });
}

MOE_API moe_error* moe_trainer_get_info(const moe_trainer* trainer, moe_trainer_info* info) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(trainer);
    const Trainer& self = *trainer->trainer;
    const DeviceInfo& device = self.machine().target().device->info();
    return FillStruct("info", info,
                      {.device_kind = device.kind.c_str(),
                       .device_name = device.name.c_str(),
                       .device_bytes = self.machine().bytes(),
                       .steps = self.record().steps,
                       .parameter_count = trainer->parameters.size(),
                       .note = self.record().note.c_str()});
  });
}

MOE_API moe_error* moe_trainer_get_parameter_info(const moe_trainer* trainer, size_t index,
                                                  moe_parameter_info* info) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(trainer);
    MOE_REQUIRE(index < trainer->parameters.size(), "index is ", index, ", but there are ",
                trainer->parameters.size(), " parameters");
    const Trainer& self = *trainer->trainer;
    const Value& value = self.checkpoint().graph.values[trainer->parameters[index]];
    return FillStruct("info", info,
                      {.name = value.name.c_str(),
                       .shape = value.type.dims.begin(),
                       .rank = value.type.dims.rank(),
                       .trained = self.program().layout.Find(value.name) != nullptr ? 1 : 0});
  });
}

MOE_API moe_error* moe_trainer_read(moe_trainer* trainer, const char* name, int32_t aspect,
                                    float* elements, size_t count) {
  return Together(
      trainer, [&] { return ToAspect(name, aspect, elements, count); },
      [&](Trainer& self, bool gradient) { return self.Read(name, gradient, {elements, count}); });
}

MOE_API moe_error* moe_trainer_write(moe_trainer* trainer, const char* name, int32_t aspect,
                                     const float* elements, size_t count) {
  return Together(
      trainer, [&] { return ToAspect(name, aspect, elements, count); },
      [&](Trainer& self, bool gradient) { return self.Write(name, gradient, {elements, count}); });
}

MOE_API moe_error* moe_trainer_get_load(const moe_trainer* trainer, moe_buffer** load) {
  return Produce(load, [&]() -> StatusOr<moe_buffer*> {
    MOE_REQUIRE_POINTER(trainer);
    std::string bytes;
    for (const std::vector<int64_t>& router : trainer->trainer->load()) {
      bytes.append(reinterpret_cast<const char*>(router.data()), std::span(router).size_bytes());
    }
    return new moe_buffer(std::move(bytes));
  });
}

MOE_API moe_error* moe_trainer_save(moe_trainer* trainer, const char* path, const char* note,
                                    uint32_t flags) {
  const auto convert = [&]() -> StatusOr<std::string> {
    MOE_REQUIRE_POINTER(path);
    MOE_RETURN_IF_ERROR(CheckFlags(flags, MOE_WEIGHTS_ONLY));
    return note != nullptr ? note : "";
  };
  return Together(trainer, convert, [&](Trainer& self, const std::string& text) {
    return self.Save(path, text, flags == MOE_WEIGHTS_ONLY);
  });
}

}  // extern "C"
}  // namespace moe::api
