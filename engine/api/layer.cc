#include "engine/layer.h"

#include <functional>

#include "engine/api/boundary.h"
#include "engine/api/conversions.h"

struct moe_layer {
  std::unique_ptr<const moe::Layer> layer;
};

namespace moe::api {
namespace {

constexpr int64_t kDefaultMaxTokens = int64_t{1} << 20;

StatusOr<LayerTensors> ToTensors(const moe_layer_call& call, DLDevice device) {
  LayerTensors tensors;
  MOE_ASSIGN_OR_RETURN(tensors.x, FromDlpack("x", call.x, device));
  MOE_ASSIGN_OR_RETURN(tensors.router, FromDlpack("router", call.router, device));
  MOE_ASSIGN_OR_RETURN(tensors.w_in, FromDlpack("w_in", call.w_in, device));
  MOE_ASSIGN_OR_RETURN(tensors.w_out, FromDlpack("w_out", call.w_out, device));
  MOE_ASSIGN_OR_RETURN(tensors.y, FromDlpack("y", call.y, device));
  return tensors;
}

}  // namespace

extern "C" {

MOE_API moe_error* moe_layer_create(const moe_layer_options* options, const moe_target* target,
                                    moe_layer** layer) {
  return Produce(layer, [&]() -> StatusOr<moe_layer*> {
    MOE_ASSIGN_OR_RETURN(const MoeConfig config, ToMoeConfig(options));
    MOE_ASSIGN_OR_RETURN(Target opened, OpenLoneTarget(target, "moe_layer"));
    const int64_t max_tokens = options->max_tokens == 0 ? kDefaultMaxTokens : options->max_tokens;
    MOE_ASSIGN_OR_RETURN(auto created,
                         Layer::Create(std::move(opened), options->hidden, config, max_tokens));
    return new moe_layer{std::move(created)};
  });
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
  return Guard([&]() -> Status {
    MOE_REQUIRE_POINTER(layer);
    MOE_RETURN_IF_ERROR(CheckStruct("moe_layer_call", call));
    MOE_REQUIRE_ARRAY(call->workspace, call->workspace_bytes);
    Device& device = *layer->layer->target().device;
    MOE_ASSIGN_OR_RETURN(const LayerTensors tensors, ToTensors(*call, ToDlpack(device.info())));
    const std::span workspace(static_cast<std::byte*>(call->workspace), call->workspace_bytes);
    const auto queue = [&](Stream& stream) {
      return layer->layer->Forward(tensors, workspace, stream);
    };
    // A std::function holds a reference without allocating.
    return device.WithNativeStream(call->stream, std::cref(queue));
  });
}

MOE_API void moe_layer_free(moe_layer* layer) { delete layer; }

}  // extern "C"
}  // namespace moe::api
