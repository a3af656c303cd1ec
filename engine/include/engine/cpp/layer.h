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
};

// On the layer's device and in its dtype; on a GPU, aligned to 16 bytes.
struct LayerTensors {
  TensorView x;       // [tokens, hidden]
  TensorView router;  // [experts, hidden]
  TensorView w_in;    // [experts, 2 * width, hidden]: gate rows, then up rows
  TensorView w_out;   // [experts, hidden, width]
  TensorView y;       // [tokens, hidden], written
};

namespace internal {

inline moe_layer_options ToC(const LayerOptions& options) {
  return {sizeof(moe_layer_options),
          options.hidden,
          options.width,
          options.experts,
          options.top_k,
          options.max_tokens,
          static_cast<int32_t>(options.score),
          options.renormalise ? 0 : 1,
          options.scale};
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
  Result<void> Forward(const LayerTensors& tensors, std::span<std::byte> workspace,
                       void* stream = nullptr) const {
    const auto [x, router, w_in, w_out, y] =
        std::array{tensors.x.dlpack(), tensors.router.dlpack(), tensors.w_in.dlpack(),
                   tensors.w_out.dlpack(), tensors.y.dlpack()};
    const moe_layer_call call = {
        sizeof call, &x, &router, &w_in, &w_out, &y, workspace.data(), workspace.size(), stream};
    return internal::Check(moe_layer_forward(get(), &call));
  }

  const moe_layer* get() const { return handle_.get(); }

 private:
  internal::Handle<moe_layer, moe_layer_free> handle_;
};

}  // namespace moe::inline v1
