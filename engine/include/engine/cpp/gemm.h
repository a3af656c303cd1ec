#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/cpp/graph.h"
#include "engine/cpp/handle.h"
#include "engine/cpp/model.h"
#include "engine/cpp/tensor.h"
#include "engine/gemm.h"

namespace moe::inline v1 {

inline constexpr DLDataType kFloat16 = {kDLFloat, 16, 1};
inline constexpr DLDataType kFloat8E4M3 = {MOE_DL_E4M3, 8, 1};
inline constexpr DLDataType kFloat8E5M2 = {MOE_DL_E5M2, 8, 1};

// One of M, N and K. A number is a constant.
struct GemmSize {
  GemmSize(int64_t size = 0) : constant(size) {}
  // On the device. `total` is the most that it sums to, and `average` an optional hint.
  static GemmSize Ragged(int64_t total, int64_t average = 0) {
    GemmSize size(MOE_RAGGED);
    size.total = total;
    size.average = average;
    return size;
  }

  int64_t constant;
  int64_t total = 0;
  int64_t average = 0;
};

enum class Scaling {
  kNone = MOE_UNSCALED,
  kGroup = MOE_SCALE_GROUP,
  k1x128 = MOE_SCALE_1X128,
  k128x128 = MOE_SCALE_128X128
};

struct GemmOptions {
  int64_t groups = 0;
  GemmSize m = {};
  GemmSize n = {};
  GemmSize k = {};
  bool transpose_a = false;  // A is stored K x M.
  bool transpose_b = false;  // B is stored N x K.
  DLDataType a_type = {};    // Default: the target's.
  DLDataType b_type = {};
  DLDataType d_type = {};
  Scaling a_scaling = Scaling::kNone;
  Scaling b_scaling = Scaling::kNone;
  bool alpha = false;    // Calls bring alpha.
  bool adds_c = false;   // Calls bring c and beta.
  bool offsets = false;  // Ragged sizes come as groups + 1 offsets.
  bool trains = false;   // Also plans the backward pass.
};

// See moe_gemm_call.
struct GemmTensors {
  TensorView a = {};
  TensorView b = {};
  TensorView c = {};
  TensorView d = {};
  TensorView m = {};
  TensorView n = {};
  TensorView k = {};
  TensorView alpha = {};
  TensorView beta = {};
  TensorView a_scales = {};
  TensorView b_scales = {};
};

struct GemmGradients {
  TensorView d = {};  // Read.
  TensorView a = {};  // Each written, unless it is left out.
  TensorView b = {};
  TensorView c = {};
};

namespace internal {

inline moe_gemm_options ToC(const GemmOptions& o) {
  const int flags = (o.transpose_a ? MOE_TRANSPOSE_A : 0) | (o.transpose_b ? MOE_TRANSPOSE_B : 0) |
                    (o.alpha ? MOE_GEMM_ALPHA : 0) | (o.adds_c ? MOE_GEMM_ADDS_C : 0) |
                    (o.offsets ? MOE_GEMM_OFFSETS : 0) | (o.trains ? MOE_GEMM_TRAINS : 0);
  return {sizeof(moe_gemm_options),
          o.groups,
          o.m.constant,
          o.n.constant,
          o.k.constant,
          o.m.total,
          o.n.total,
          o.k.total,
          o.m.average,
          o.n.average,
          o.k.average,
          static_cast<uint64_t>(flags),
          o.a_type,
          o.b_type,
          o.d_type,
          static_cast<int32_t>(o.a_scaling),
          static_cast<int64_t>(o.b_scaling)};
}

// The C interface's view of tensors that outlive it.
class GemmViews {
 public:
  explicit GemmViews(const GemmTensors& t)
      : views_{t.a.dlpack(),    t.b.dlpack(),        t.c.dlpack(),       t.d.dlpack(),
               t.m.dlpack(),    t.n.dlpack(),        t.k.dlpack(),       t.alpha.dlpack(),
               t.beta.dlpack(), t.a_scales.dlpack(), t.b_scales.dlpack()} {}

  moe_gemm_call Call(std::span<std::byte> workspace, void* stream) const {
    const auto& [a, b, c, d, m, n, k, alpha, beta, a_scales, b_scales] = views_;
    return {sizeof(moe_gemm_call),
            OrNull(a),
            OrNull(b),
            OrNull(c),
            OrNull(d),
            OrNull(m),
            OrNull(n),
            OrNull(k),
            OrNull(alpha),
            OrNull(beta),
            OrNull(a_scales),
            OrNull(b_scales),
            workspace.data(),
            workspace.size(),
            stream};
  }

 private:
  std::array<DLTensor, 11> views_;
};

}  // namespace internal

// The grouped product of engine/gemm.h, on the caller's stream and tensors. Thread-safe.
class Gemm {
 public:
  static Result<Gemm> Create(const GemmOptions& options, const Target& target = {}) {
    const moe_gemm_options settings = internal::ToC(options);
    const moe_target where = internal::ToC(target);
    return internal::Receive<Gemm, moe_gemm*>(moe_gemm_create, &settings, &where);
  }
  explicit Gemm(moe_gemm* handle) : handle_(handle) {}

  Result<size_t> WorkspaceBytes() const {
    return internal::Receive<size_t>(moe_gemm_workspace_bytes, get());
  }

  // On a GPU this queues the work on `stream`, a cudaStream_t, and can be captured in a CUDA graph.
  // On the CPU it computes. `workspace` is memory of the device, with any contents.
  Result<void> Run(const GemmTensors& tensors, std::span<std::byte> workspace,
                   void* stream = nullptr) const {
    const internal::GemmViews views(tensors);
    const moe_gemm_call call = views.Call(workspace, stream);
    return internal::Check(moe_gemm_run(get(), &call));
  }

  // Likewise. It ignores the c and d of `tensors`.
  Result<void> Backward(const GemmTensors& tensors, const GemmGradients& gradients,
                        std::span<std::byte> workspace, void* stream = nullptr) const {
    using internal::OrNull;
    const internal::GemmViews views(tensors);
    const moe_gemm_call call = views.Call(workspace, stream);
    const DLTensor d = gradients.d.dlpack(), a = gradients.a.dlpack(), b = gradients.b.dlpack(),
                   c = gradients.c.dlpack();
    const moe_gemm_gradients wanted{sizeof wanted, OrNull(d), OrNull(a), OrNull(b), OrNull(c)};
    return internal::Check(moe_gemm_backward(get(), &call, &wanted));
  }

  const moe_gemm* get() const { return handle_.get(); }

 private:
  internal::Handle<moe_gemm, moe_gemm_free> handle_;
};

// In a graph, one of M, N and K: a constant, or a value that holds sizes or offsets.
struct GraphGemmSize {
  GraphGemmSize(int64_t size = 0) : constant(size) {}
  GraphGemmSize(Value value, int64_t hint = 0) : sizes(value), average(hint) {}

  int64_t constant = 0;
  Value sizes = {};
  int64_t average = 0;
};

// See moe_graph_gemm_options.
struct GraphGemmOptions {
  int64_t groups = 0;
  GraphGemmSize m = {};
  GraphGemmSize n = {};
  GraphGemmSize k = {};
  bool transpose_a = false;
  bool transpose_b = false;
  Value c = {};
  Value alpha = {};
  Value beta = {};
  std::vector<int64_t> shape = {};
};

inline Value GroupedGemm(Graph& graph, Value a, Value b, const GraphGemmOptions& o) {
  const auto raw = [](Value value) { return static_cast<moe_value>(value); };
  const int flags = (o.transpose_a ? MOE_TRANSPOSE_A : 0) | (o.transpose_b ? MOE_TRANSPOSE_B : 0);
  const moe_graph_gemm_options settings{
      sizeof settings, o.groups,       o.m.constant,   o.n.constant,
      o.k.constant,    raw(o.m.sizes), raw(o.n.sizes), raw(o.k.sizes),
      o.m.average,     o.n.average,    o.k.average,    static_cast<uint64_t>(flags),
      raw(o.c),        raw(o.alpha),   raw(o.beta),    o.shape.data(),
      o.shape.size()};
  return Value{moe_graph_grouped_gemm(graph.get(), raw(a), raw(b), &settings)};
}

}  // namespace moe::inline v1
