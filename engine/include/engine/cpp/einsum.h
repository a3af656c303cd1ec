#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "engine/cpp/graph.h"
#include "engine/cpp/handle.h"
#include "engine/cpp/model.h"
#include "engine/cpp/tensor.h"
#include "engine/cpp/trainer.h"
#include "engine/einsum.h"

namespace moe::inline v1 {

struct EinsumOptions {
  std::string equation = {};
  std::vector<int64_t> a_shape = {};
  std::vector<int64_t> b_shape = {};
  bool trains = false;  // Also plans the backward pass.
  Fp8Recipe fp8 = Fp8Recipe::kNone;
  int32_t amax_history = 0;  // The updates that kDelayed remembers. Default 16.
};

// See moe_einsum_call.
struct EinsumTensors {
  TensorView a = {};
  TensorView b = {};
  TensorView d = {};
  TensorView amax_history = {};
};

struct EinsumGradients {
  TensorView d = {};  // Read.
  TensorView a = {};  // Each written, unless it is left out.
  TensorView b = {};
};

namespace internal {

// The C interface's view of tensors that outlive it.
class EinsumViews {
 public:
  explicit EinsumViews(const EinsumTensors& t)
      : views_{t.a.dlpack(), t.b.dlpack(), t.d.dlpack(), t.amax_history.dlpack()} {}

  moe_einsum_call Call(std::span<std::byte> workspace, void* stream) const {
    const auto& [a, b, d, history] = views_;
    return {sizeof(moe_einsum_call), OrNull(a),        OrNull(b),        OrNull(d),
            OrNull(history),         workspace.data(), workspace.size(), stream};
  }

 private:
  std::array<DLTensor, 4> views_;
};

}  // namespace internal

// The einsum of engine/einsum.h, on the caller's stream and tensors. Thread-safe.
class Einsum {
 public:
  static Result<Einsum> Create(const EinsumOptions& o, const Target& target = {}) {
    const moe_einsum_options settings{sizeof settings,
                                      o.equation.c_str(),
                                      o.a_shape.data(),
                                      o.a_shape.size(),
                                      o.b_shape.data(),
                                      o.b_shape.size(),
                                      static_cast<uint64_t>(o.trains ? MOE_EINSUM_TRAINS : 0),
                                      static_cast<int32_t>(o.fp8),
                                      o.amax_history};
    const moe_target where = internal::ToC(target);
    return internal::Receive<Einsum, moe_einsum*>(moe_einsum_create, &settings, &where);
  }
  explicit Einsum(moe_einsum* handle) : handle_(handle) {}

  std::span<const int64_t> d_shape() const { return {info().d_shape, info().d_rank}; }
  // Empty unless the recipe is kDelayed.
  std::span<const int64_t> amax_history_shape() const {
    return {info().amax_history_shape, info().amax_history_rank};
  }
  Result<size_t> WorkspaceBytes() const {
    return internal::Receive<size_t>(moe_einsum_workspace_bytes, get());
  }

  // On a GPU this queues the work on `stream`, a cudaStream_t, and can be captured in a CUDA graph.
  // On the CPU it computes. `workspace` is memory of the device, with any contents.
  Result<void> Run(const EinsumTensors& tensors, std::span<std::byte> workspace,
                   void* stream = nullptr) const {
    const internal::EinsumViews views(tensors);
    const moe_einsum_call call = views.Call(workspace, stream);
    return internal::Check(moe_einsum_run(get(), &call));
  }

  // Likewise. It ignores the d of `tensors`.
  Result<void> Backward(const EinsumTensors& tensors, const EinsumGradients& gradients,
                        std::span<std::byte> workspace, void* stream = nullptr) const {
    using internal::OrNull;
    const internal::EinsumViews views(tensors);
    const moe_einsum_call call = views.Call(workspace, stream);
    const DLTensor d = gradients.d.dlpack(), a = gradients.a.dlpack(), b = gradients.b.dlpack();
    const moe_einsum_gradients wanted{sizeof wanted, OrNull(d), OrNull(a), OrNull(b)};
    return internal::Check(moe_einsum_backward(get(), &call, &wanted));
  }

  // Likewise. It ends an update under kDelayed.
  Result<void> Advance(const TensorView& amax_history, std::span<std::byte> workspace,
                       void* stream = nullptr) const {
    const EinsumTensors tensors{.amax_history = amax_history};
    const internal::EinsumViews views(tensors);
    const moe_einsum_call call = views.Call(workspace, stream);
    return internal::Check(moe_einsum_advance(get(), &call));
  }

  const moe_einsum* get() const { return handle_.get(); }

 private:
  moe_einsum_info info() const {
    auto info = internal::Sized<moe_einsum_info>();
    internal::Check(moe_einsum_get_info(get(), &info)).value();  // Fails only after a move.
    return info;
  }

  internal::Handle<moe_einsum, moe_einsum_free> handle_;
};

inline Value GraphEinsum(Graph& graph, const std::string& equation, Value a, Value b) {
  return Value{moe_graph_einsum(graph.get(), equation.c_str(), static_cast<moe_value>(a),
                                static_cast<moe_value>(b))};
}

}  // namespace moe::inline v1
