#pragma once

// The C interface's arguments, checked and turned into the library's own types.

#include <string_view>

#include "engine/c_api.h"
#include "engine/layer.h"
#include "engine/run_graph.h"
#include "engine/target.h"
#include "graph/layers/feed_forward.h"

namespace moe::api {

// `target` may be null.
StatusOr<TargetOptions> ToTargetOptions(const moe_target* target);
// For what runs on one rank only. `user` names it in the refusal of a group.
StatusOr<Target> OpenLoneTarget(const moe_target* target, std::string_view user);
// Null when there is none, or `target` is too short to hold one.
Communicator* RanksOf(const moe_target* target);
Progress ToProgress(moe_progress_callback callback, void* user);
StatusOr<MoeConfig> ToMoeConfig(const moe_layer_options* options);
// With only fp8 and packing set.
StatusOr<LayerOptions> QuantisationOf(const moe_layer_options* options);

// A dense tensor in the memory of `device`. It allocates nothing.
StatusOr<Tensor> FromDlpack(std::string_view name, const DLTensor* tensor, DLDevice device);
// Null gives a tensor that is not present.
StatusOr<Tensor> OptionalFromDlpack(std::string_view name, const DLTensor* tensor, DLDevice device);
StatusOr<NamedViews> ToHostViews(const moe_named_tensor* tensors, size_t count);

DLDataType ToDlpack(DType dtype);
DLDevice ToDlpack(const DeviceInfo& device);

}  // namespace moe::api
