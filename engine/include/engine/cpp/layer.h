#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/c_api.h"
#include "engine/cpp/handle.h"
#include "engine/cpp/model.h"
#include "engine/cpp/tensor.h"

namespace moe::inline v1 {

enum class Score { kSoftmax = MOE_SOFTMAX, kSigmoid = MOE_SIGMOID };

struct LayerOptions {
  int64_t hidden = 0;
  int64_t width = 0;       // Of one expert.
  int64_t experts = 0;     // At most 1024.
  int64_t top_k = 0;       // At most 32.
  int64_t max_tokens = 0;  // Of one call. Default 2^20.
  Score score = Score::kSoftmax;
  bool renormalise = true;     // The chosen scores, to a sum of 1.
  double scale = 1;            // Of the mixing weights.
  bool trains = false;         // Also plans the backward pass.
  bool caller_routes = false;  // A call brings expert_ids and expert_weights, and no router.
  // w_in and w_out are codes with scales: kFloat8E4M3 for "fp8", and kUint8 for "int8", "int4" and
  // "mxfp4". See moe_layer_call.
  const char* quantisation = nullptr;
};

// On the layer's device and in its dtype; on a GPU, aligned to 16 bytes.
struct LayerTensors {
  TensorView x;            // [tokens, hidden]
  TensorView router = {};  // [experts, hidden]
  TensorView w_in;         // [experts, 2 * width, hidden]: gate rows, then up rows
  TensorView w_out;        // [experts, hidden, width]
  TensorView y;            // [tokens, hidden], written
  // With caller_routes, each [tokens, top_k]: int32, of which -1 chooses no expert, and f32.
  TensorView expert_ids = {};
  TensorView expert_weights = {};
  int64_t most_tokens = 0;  // With a group: the same on all ranks, and at least the tokens of each.
  // With a quantisation. See Layer::QuantiseWeights.
  TensorView w_in_scales = {};
  TensorView w_out_scales = {};
};

// The sizes for a forward or backward call that has `saved`.
struct TrainingBytes {
  size_t workspace = 0;
  size_t saved = 0;
};

namespace internal {

// The C interface's view of tensors that outlive it.
class LayerViews {
 public:
  explicit LayerViews(const LayerTensors& tensors)
      : x_(tensors.x.dlpack()),
        w_in_(tensors.w_in.dlpack()),
        w_out_(tensors.w_out.dlpack()),
        y_(tensors.y.dlpack()),
        router_(tensors.router.dlpack()),
        ids_(tensors.expert_ids.dlpack()),
        weights_(tensors.expert_weights.dlpack()),
        in_scales_(tensors.w_in_scales.dlpack()),
        out_scales_(tensors.w_out_scales.dlpack()),
        most_tokens_(tensors.most_tokens) {}

  moe_layer_call Call(std::span<std::byte> workspace, void* stream,
                      std::span<std::byte> saved) const {
    return {sizeof(moe_layer_call),
            &x_,
            OrNull(router_),
            &w_in_,
            &w_out_,
            &y_,
            workspace.data(),
            workspace.size(),
            stream,
            saved.data(),
            saved.size(),
            OrNull(ids_),
            OrNull(weights_),
            most_tokens_,
            OrNull(in_scales_),
            OrNull(out_scales_)};
  }
  moe_layer_gradients Gradients() const {
    return {
        sizeof(moe_layer_gradients), &x_, OrNull(router_), &w_in_, &w_out_, &y_, OrNull(weights_)};
  }

 private:
  DLTensor x_, w_in_, w_out_, y_;
  DLTensor router_, ids_, weights_, in_scales_, out_scales_;
  int64_t most_tokens_;
};

inline moe_layer_options ToC(const LayerOptions& options) {
  return {sizeof(moe_layer_options),
          options.hidden,
          options.width,
          options.experts,
          options.top_k,
          options.max_tokens,
          static_cast<int32_t>(options.score),
          options.renormalise ? 0 : 1,
          options.scale,
          options.trains ? 1 : 0,
          options.caller_routes ? 1 : 0,
          options.quantisation};
}

}  // namespace internal

// One MoE layer on the caller's stream and tensors. It holds no weights, and is thread-safe unless
// its target has a group.
class Layer {
 public:
  static Result<Layer> Create(const LayerOptions& options, const Target& target = {}) {
    const moe_layer_options sizes = internal::ToC(options);
    const moe_target where = internal::ToC(target);
    return internal::Receive<Layer, moe_layer*>(moe_layer_create, &sizes, &where);
  }
  explicit Layer(moe_layer* handle) : handle_(handle) {}

  // Enough for any call of up to `tokens` tokens, however they are routed.
  Result<size_t> WorkspaceBytes(int64_t tokens) const {
    return internal::Receive<size_t>(moe_layer_workspace_bytes, get(), tokens);
  }

  // On a GPU this queues the work on `stream`, a cudaStream_t, and can be captured in a CUDA graph.
  // On the CPU it computes. `workspace` is memory of the device, with any contents.
  // With `saved`, of the same device, a layer that trains leaves there what Backward needs.
  Result<void> Forward(const LayerTensors& tensors, std::span<std::byte> workspace,
                       void* stream = nullptr, std::span<std::byte> saved = {}) const {
    const internal::LayerViews views(tensors);
    const moe_layer_call call = views.Call(workspace, stream, saved);
    return internal::Check(moe_layer_forward(get(), &call));
  }

  // With a quantisation: queues the writing of `codes` and `scales` for `weights`, which is w_in or
  // w_out in the layer's dtype.
  Result<void> QuantiseWeights(const TensorView& weights, const TensorView& codes,
                               const TensorView& scales, void* stream = nullptr) const {
    const DLTensor wide = weights.dlpack(), narrow = codes.dlpack(), blocks = scales.dlpack();
    return internal::Check(moe_layer_quantise_weights(get(), &wide, &narrow, &blocks, stream));
  }

  Result<TrainingBytes> BytesForTraining(int64_t tokens) const {
    TrainingBytes bytes;
    const Result<void> result =
        internal::Check(moe_layer_training_bytes(get(), tokens, &bytes.workspace, &bytes.saved));
    if (!result.ok()) return result.error();
    return bytes;
  }

  // Reads gradients.y and writes the other gradients. `tensors`, whose y it ignores, and `saved`
  // are as Forward had and left them.
  Result<void> Backward(const LayerTensors& tensors, const LayerTensors& gradients,
                        std::span<std::byte> workspace, void* stream,
                        std::span<std::byte> saved) const {
    const internal::LayerViews views(tensors);
    const moe_layer_call call = views.Call(workspace, stream, saved);
    const internal::LayerViews gradient_views(gradients);
    const moe_layer_gradients of_tensors = gradient_views.Gradients();
    return internal::Check(moe_layer_backward(get(), &call, &of_tensors));
  }

  // Waits for `stream`, under the group's deadline if there is one.
  Result<void> Wait(void* stream = nullptr) const {
    return internal::Check(moe_layer_wait(get(), stream));
  }

  const moe_layer* get() const { return handle_.get(); }

 private:
  internal::Handle<moe_layer, moe_layer_free> handle_;
};

}  // namespace moe::inline v1
