#include "engine/api/boundary.h"
#include "engine/api/conversions.h"
#include "engine/api/handles.h"
#include "engine/run_graph.h"

namespace moe::api {
namespace {

StatusOr<NamedViews> ToInputs(const moe_named_tensor* inputs, size_t input_count, uint32_t flags) {
  MOE_RETURN_IF_ERROR(CheckFlags(flags, MOE_RECORD_ROUTING | MOE_REPLAY_ROUTING));
  MOE_ASSIGN_OR_RETURN(NamedViews views, ToHostViews(inputs, input_count));
  MOE_REQUIRE(
      (flags & MOE_REPLAY_ROUTING) == 0 || views.contains("routing") || views.contains("routing.0"),
      "there is no tensor `routing` to replay");
  return views;
}

}  // namespace

moe_tensors* NewTensors(NamedResults results) {
  const auto storage = std::make_shared<const NamedResults>(std::move(results));
  Safetensors shared{.storage = storage};
  for (const auto& [name, tensor] : *storage) {
    shared.tensors.push_back({name, tensor.dtype, tensor.dims, tensor.bytes});
  }
  return new moe_tensors(std::move(shared));
}

moe_error* Run(const moe_model* model, const moe_named_tensor* inputs, size_t input_count,
               uint32_t flags, Observer* observer, moe_tensors** results) {
  const auto convert = [&]() -> StatusOr<NamedViews> {
    MOE_REQUIRE_POINTER(model);
    return ToInputs(inputs, input_count, flags);
  };
  const auto run = [&](const NamedViews& views) -> StatusOr<moe_tensors*> {
    const RunOptions options{.record_routing = (flags & MOE_RECORD_ROUTING) != 0,
                             .observer = observer};
    MOE_ASSIGN_OR_RETURN(NamedResults computed, RunModel(model->model, views, options));
    return NewTensors(std::move(computed));
  };
  return ProduceTogether(results, RanksOf(model), convert, run);
}

extern "C" {

MOE_API moe_error* moe_model_load(const moe_checkpoint* checkpoint, const moe_target* target,
                                  moe_progress_callback progress, void* user, moe_model** model) {
  const auto convert = [&]() -> StatusOr<TargetOptions> {
    MOE_REQUIRE_POINTER(checkpoint);
    return ToTargetOptions(target);
  };
  const auto load = [&](const TargetOptions& options) -> StatusOr<moe_model*> {
    MOE_ASSIGN_OR_RETURN(Target opened, Target::Open(options));
    MOE_ASSIGN_OR_RETURN(auto loaded, Model::Load(checkpoint->checkpoint, std::move(opened),
                                                  ToProgress(progress, user)));
    return new moe_model{std::move(loaded)};
  };
  return ProduceTogether(model, RanksOf(target), convert, load);
}

MOE_API const char* moe_model_device_kind(const moe_model* model) {
  return model != nullptr ? model->model->target().device->info().kind.c_str() : "";
}

MOE_API const char* moe_model_device_name(const moe_model* model) {
  return model != nullptr ? model->model->target().device->info().name.c_str() : "";
}

MOE_API moe_error* moe_model_update_weight(moe_model* model, const char* name,
                                           const DLTensor* weight, void* stream) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(model);
    MOE_REQUIRE_POINTER(name);
    Device& device = *model->model->target().device;
    StatusOr<Tensor> tensor = FromDlpack(name, weight, {kDLCPU, 0});
    const bool on_device = !tensor.ok();
    if (on_device && !device.info().shares_host_memory) {
      StatusOr<Tensor> there = FromDlpack(name, weight, ToDlpack(device.info()));
      if (there.ok() || weight == nullptr || weight->device.device_type != kDLCPU)
        tensor = std::move(there);
    }
    MOE_RETURN_IF_ERROR(tensor.status());
    return device.WithNativeStream(stream, [&](Stream& native) {
      return model->model->UpdateWeight(name, *tensor, on_device, native);
    });
  });
}

MOE_API moe_error* moe_model_balance(moe_model* model, const int64_t* load, size_t count,
                                     moe_balance* balance) {
  bool peers_know = false;
  moe_error* error = Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(model);
    MOE_REQUIRE_ARRAY(load, count);
    if (balance != nullptr) MOE_RETURN_IF_ERROR(FillStruct("moe_balance", balance, {}));
    const StatusOr<Balance> done = model->model->Rebalance({load, count});
    peers_know = true;
    if (!done.ok() || balance == nullptr) return done.status();
    return FillStruct("moe_balance", balance,
                      {.before = done->before, .after = done->after, .moved = done->moved});
  });
  return peers_know ? error : AbortOn(error, RanksOf(model));
}

MOE_API void moe_model_free(moe_model* model) { delete model; }

MOE_API moe_error* moe_model_run(const moe_model* model, const moe_named_tensor* inputs,
                                 size_t input_count, uint32_t flags, moe_tensors** results) {
  return Run(model, inputs, input_count, flags, /*observer=*/nullptr, results);
}

}  // extern "C"
}  // namespace moe::api
