#include "engine/layer.h"

#include <functional>
#include <type_traits>

#include "engine/api/boundary.h"
#include "engine/api/conversions.h"

struct moe_layer {
  std::unique_ptr<const moe::Layer> layer;
};

namespace moe::api {
namespace {

constexpr int64_t kDefaultMaxTokens = int64_t{1} << 20;

// `call` is a moe_layer_call or a moe_layer_gradients.
template <typename Call>
StatusOr<LayerTensors> ToTensors(const Call& call, DLDevice device, bool with_y = true) {
  LayerTensors tensors;
  MOE_ASSIGN_OR_RETURN(tensors.x, FromDlpack("x", call.x, device));
  MOE_ASSIGN_OR_RETURN(tensors.router, OptionalFromDlpack("router", call.router, device));
  MOE_ASSIGN_OR_RETURN(tensors.expert_weights,
                       OptionalFromDlpack("expert_weights", call.expert_weights, device));
  if constexpr (std::is_same_v<Call, moe_layer_call>) {
    MOE_ASSIGN_OR_RETURN(tensors.expert_ids,
                         OptionalFromDlpack("expert_ids", call.expert_ids, device));
    MOE_ASSIGN_OR_RETURN(tensors.w_in_scales,
                         OptionalFromDlpack("w_in_scales", call.w_in_scales, device));
    MOE_ASSIGN_OR_RETURN(tensors.w_out_scales,
                         OptionalFromDlpack("w_out_scales", call.w_out_scales, device));
  }
  MOE_ASSIGN_OR_RETURN(tensors.w_in, FromDlpack("w_in", call.w_in, device));
  MOE_ASSIGN_OR_RETURN(tensors.w_out, FromDlpack("w_out", call.w_out, device));
  if (!with_y) return tensors;
  MOE_ASSIGN_OR_RETURN(tensors.y, FromDlpack("y", call.y, device));
  return tensors;
}

// Calls queue(stream, workspace, saved) on the caller's stream.
template <typename Queue>
Status OnStream(const Layer& layer, const moe_layer_call& call, Queue queue) {
  MOE_REQUIRE_ARRAY(call.workspace, call.workspace_bytes);
  MOE_REQUIRE_ARRAY(call.saved, call.saved_bytes);
  const auto run = [&](Stream& stream) {
    return queue(stream, std::span(static_cast<std::byte*>(call.workspace), call.workspace_bytes),
                 std::span(static_cast<std::byte*>(call.saved), call.saved_bytes));
  };
  // A std::function holds a reference without allocating.
  return layer.target().device->WithNativeStream(call.stream, std::cref(run));
}

}  // namespace

extern "C" {

MOE_API moe_error* moe_layer_create(const moe_layer_options* options, const moe_target* target,
                                    moe_layer** layer) {
  using Arguments = std::pair<TargetOptions, MoeConfig>;
  const auto convert = [&]() -> StatusOr<Arguments> {
    Arguments arguments;
    MOE_ASSIGN_OR_RETURN(arguments.second, ToMoeConfig(options));
    MOE_RETURN_IF_ERROR(QuantisationOf(options).status());
    MOE_ASSIGN_OR_RETURN(arguments.first, ToTargetOptions(target));
    MOE_REQUIRE(!arguments.first.expert_replicas, "balance_experts is for models, not for a layer");
    return arguments;
  };
  const auto create = [&](const Arguments& arguments) -> StatusOr<moe_layer*> {
    MOE_READ_STRUCT("moe_layer_options", options);
    MOE_ASSIGN_OR_RETURN(Target opened, Target::Open(arguments.first));
    MOE_ASSIGN_OR_RETURN(LayerOptions uses, QuantisationOf(options));
    uses.max_tokens = options->max_tokens == 0 ? kDefaultMaxTokens : options->max_tokens;
    uses.trains = options->trains != 0;
    uses.caller_routes = options->caller_routes != 0;
    MOE_ASSIGN_OR_RETURN(auto created,
                         Layer::Create(std::move(opened), options->hidden, arguments.second, uses));
    return new moe_layer{std::move(created)};
  };
  return ProduceTogether(layer, RanksOf(target), convert, create);
}

MOE_API moe_error* moe_layer_workspace_bytes(const moe_layer* layer, int64_t tokens,
                                             size_t* bytes) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(layer);
    MOE_REQUIRE_POINTER(bytes);
    MOE_ASSIGN_OR_RETURN(*bytes, layer->layer->WorkspaceBytes(tokens));
    return OkStatus();
  });
}

MOE_API moe_error* moe_layer_forward(const moe_layer* layer, const moe_layer_call* call) {
  moe_error* error = Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(layer);
    MOE_READ_STRUCT("moe_layer_call", call);
    const DLDevice device = ToDlpack(layer->layer->target().device->info());
    MOE_ASSIGN_OR_RETURN(const LayerTensors tensors, ToTensors(*call, device));
    return OnStream(*layer->layer, *call, [&](Stream& stream, auto workspace, auto saved) {
      return layer->layer->Forward(tensors, workspace, stream, saved, call->most_tokens);
    });
  });
  return AbortOn(error, layer != nullptr ? layer->layer->target().ranks.get() : nullptr);
}

MOE_API moe_error* moe_layer_quantise_weights(const moe_layer* layer, const DLTensor* weights,
                                              const DLTensor* codes, const DLTensor* scales,
                                              void* stream) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(layer);
    Device& device = *layer->layer->target().device;
    const DLDevice where = ToDlpack(device.info());
    MOE_ASSIGN_OR_RETURN(const Tensor wide, FromDlpack("weights", weights, where));
    MOE_ASSIGN_OR_RETURN(const Tensor narrow, FromDlpack("codes", codes, where));
    MOE_ASSIGN_OR_RETURN(const Tensor blocks, FromDlpack("scales", scales, where));
    const auto run = [&](Stream& native) {
      return layer->layer->QuantiseWeights(wide, narrow, blocks, native);
    };
    return device.WithNativeStream(stream, std::cref(run));
  });
}

MOE_API moe_error* moe_layer_training_bytes(const moe_layer* layer, int64_t tokens,
                                            size_t* workspace_bytes, size_t* saved_bytes) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(layer);
    MOE_REQUIRE_POINTER(workspace_bytes);
    MOE_REQUIRE_POINTER(saved_bytes);
    MOE_ASSIGN_OR_RETURN(*workspace_bytes, layer->layer->TrainingWorkspaceBytes(tokens));
    MOE_ASSIGN_OR_RETURN(*saved_bytes, layer->layer->SavedBytes(tokens));
    return OkStatus();
  });
}

MOE_API moe_error* moe_layer_backward(const moe_layer* layer, const moe_layer_call* call,
                                      const moe_layer_gradients* gradients) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(layer);
    MOE_READ_STRUCT("moe_layer_call", call);
    MOE_READ_STRUCT("moe_layer_gradients", gradients);
    const DLDevice device = ToDlpack(layer->layer->target().device->info());
    MOE_ASSIGN_OR_RETURN(const LayerTensors tensors, ToTensors(*call, device, /*with_y=*/false));
    const StatusOr<LayerTensors> of_tensors = ToTensors(*gradients, device);
    MOE_RETURN_IF_ERROR(Within("gradients", of_tensors.status()));
    return OnStream(*layer->layer, *call, [&](Stream& stream, auto workspace, auto saved) {
      return layer->layer->Backward(tensors, *of_tensors, workspace, stream, saved);
    });
  });
}

MOE_API moe_error* moe_layer_wait(const moe_layer* layer, void* stream) {
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(layer);
    return layer->layer->target().device->WithNativeStream(
        stream, [&](Stream& native) { return layer->layer->Await(native); });
  });
}

MOE_API void moe_layer_free(moe_layer* layer) { delete layer; }

}  // extern "C"
}  // namespace moe::api
