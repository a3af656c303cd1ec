#pragma once

#include <array>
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
  bool renormalise = true;  // The chosen scores, to a sum of 1.
  double scale = 1;         // Of the mixing weights.
  bool trains = false;      // Also plans the backward pass.
};

// On the layer's device and in its dtype; on a GPU, aligned to 16 bytes.
struct LayerTensors {
  TensorView x;       // [tokens, hidden]
  TensorView router;  // [experts, hidden]
  TensorView w_in;    // [experts, 2 * width, hidden]: gate rows, then up rows
  TensorView w_out;   // [experts, hidden, width]
  TensorView y;       // [tokens, hidden], written
};

// The sizes for a forward or backward call that has `saved`.
struct TrainingBytes {
  size_t workspace = 0;
  size_t saved = 0;
};

namespace internal {

inline std::array<DLTensor, 5> ToC(const LayerTensors& tensors) {
  return {tensors.x.dlpack(), tensors.router.dlpack(), tensors.w_in.dlpack(),
          tensors.w_out.dlpack(), tensors.y.dlpack()};
}

inline moe_layer_call CallOn(const std::array<DLTensor, 5>& tensors, std::span<std::byte> workspace,
                             void* stream, std::span<std::byte> saved) {
  const auto& [x, router, w_in, w_out, y] = tensors;
  return {sizeof(moe_layer_call), &x,     &router,      &w_in,       &w_out, &y, workspace.data(),
          workspace.size(),       stream, saved.data(), saved.size()};
}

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
          options.trains ? 1 : 0};
}

}  // namespace internal

// One MoE layer on the caller's stream and tensors. It holds no weights, and is thread-safe.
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
    const auto views = internal::ToC(tensors);
    const moe_layer_call call = internal::CallOn(views, workspace, stream, saved);
    return internal::Check(moe_layer_forward(get(), &call));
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
    const auto views = internal::ToC(tensors);
    const moe_layer_call call = internal::CallOn(views, workspace, stream, saved);
    const auto [x, router, w_in, w_out, y] = internal::ToC(gradients);
    const moe_layer_gradients of_tensors = {sizeof of_tensors, &x, &router, &w_in, &w_out, &y};
    return internal::Check(moe_layer_backward(get(), &call, &of_tensors));
  }

  const moe_layer* get() const { return handle_.get(); }

 private:
  internal::Handle<moe_layer, moe_layer_free> handle_;
};

}  // namespace moe::inline v1
