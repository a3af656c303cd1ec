#pragma once

// The tuned kernels, and what they share.

#include <algorithm>
#include <cstring>
#include <span>

#include "ops/cpu/highway/simd.h"
#include "ops/cpu/thread_pool.h"
#include "ops/defs/op_def.h"
#include "ops/device/kernel.h"

namespace moe::cpu::highway {

inline std::byte* ElementAt(const Tensor& tensor, int64_t index) {
  return tensor.as<std::byte>() + index * SizeOf(tensor.dtype);
}

// Of an f32 tensor, which in a mapped file need not be aligned.
inline float FloatAt(const Tensor& tensor, int64_t index) {
  float value = 0;
  std::memcpy(&value, ElementAt(tensor, index), sizeof(value));
  return value;
}

// Asks for memory that the processor would not foresee: short pieces that lie far apart.
inline void PrefetchBytes(const std::byte* data, int64_t bytes) {
  constexpr int64_t kLineBytes = 64;
  for (int64_t at = 0; at < bytes; at += kLineBytes) __builtin_prefetch(data + at);
  __builtin_prefetch(data + bytes - 1);
}

// One launch of a kernel.
struct Launch {
  const Simd& simd;
  ThreadPool& pool;
  const Call& call;
  int64_t lane_floats;
  bool invariant;  // A row's bits must not depend on the other rows, or on their number.

  const Tensor& in(int index) const { return call.inputs[index]; }
  const Tensor& out(int index = 0) const { return call.outputs[index]; }

  // The workspace holds the scratch memory of each lane, and then what the lanes share.
  float* scratch(int lane) const {
    return static_cast<float*>(call.workspace) + lane * lane_floats;
  }
  void* shared() const { return scratch(pool.threads()); }

  // `count` elements of a tensor, from index `first` on.
  void Load(const Tensor& tensor, int64_t first, float* target, int64_t count) const {
    simd.widen(ElementAt(tensor, first), tensor.dtype, target, count);
  }
  void Store(const float* source, const Tensor& tensor, int64_t first, int64_t count) const {
    simd.narrow(source, tensor.dtype, ElementAt(tensor, first), count);
  }
  void Prefetch(const Tensor& tensor, int64_t first, int64_t count) const {
    PrefetchBytes(ElementAt(tensor, first), count * SizeOf(tensor.dtype));
  }

  // Calls body(row, scratch) for each row, in tasks large enough to be worth another thread.
  template <typename Body>
  void ForRows(int64_t rows, int64_t elements_each, Body body) const {
    constexpr int64_t kTaskElements = 16384;
    const int64_t grain = CeilDiv(kTaskElements, elements_each);
    pool.Run(CeilDiv(rows, grain), [&](int64_t task, int lane) {
      const int64_t end = std::min(rows, (task + 1) * grain);
      for (int64_t row = task * grain; row < end; ++row) body(row, scratch(lane));
    });
  }
};

// Of a grouped product.
inline std::span<const int32_t> OffsetsOf(const Launch& op) {
  return {op.in(2).as<const int32_t>(), static_cast<size_t>(op.in(2).dims[0])};
}

// A kernel for one problem, before it is tied to a pool and an instruction set.
struct Recipe {
  int64_t lane_floats = 0;
  std::function<void(const Launch&)> compute;
  int64_t shared_bytes = 0;
};

// gemm.cc
Recipe GroupedGemm(const Problem& problem);
Recipe GroupedSwiglu(const Problem& problem);
Recipe Linear(const Problem& problem);
Recipe PackedGemm(const Problem& problem);
Recipe PackedSwiglu(const Problem& problem);
Recipe ScaledGemm(const Problem& problem);
Recipe ScaledSwiglu(const Problem& problem);

// gemm_gradients.cc
Recipe GroupedInputGrad(const Problem& problem);
Recipe GroupedWeightGrad(const Problem& problem);
Recipe LinearInputGrad(const Problem& problem);
Recipe LinearWeightGrad(const Problem& problem);

// attention.cc
Recipe Attention(const Problem& problem);
Recipe PagedAttention(const Problem& problem);

// attention_grad.cc
Recipe AttentionGrad(const Problem& problem);

// rope.cc
Recipe AttentionInputs(const Problem& problem);
Recipe CacheWrite(const Problem& problem);
Recipe Rope(const Problem& problem);
Recipe RopeGrad(const Problem& problem);

// rows.cc
Recipe Add(const Problem& problem);
Recipe AddRmsNorm(const Problem& problem);
Recipe Clamp(const Problem& problem);
Recipe Embedding(const Problem& problem);
Recipe RmsNorm(const Problem& problem);
Recipe SigmoidGate(const Problem& problem);
Recipe Slice(const Problem& problem);
Recipe Swiglu(const Problem& problem);
Recipe TakeRows(const Problem& problem);

// row_gradients.cc
Recipe EmbeddingGrad(const Problem& problem);
Recipe GroupedBiasGrad(const Problem& problem);
Recipe LinearBiasGrad(const Problem& problem);
Recipe RmsNormInputGrad(const Problem& problem);
Recipe RmsNormWeightGrad(const Problem& problem);
Recipe RoutedBiasGrad(const Problem& problem);
Recipe RoutedSwigluGrad(const Problem& problem);
Recipe SigmoidGateGrad(const Problem& problem);
Recipe SliceGrad(const Problem& problem);
Recipe SwigluGrad(const Problem& problem);

// cross_entropy.cc
Recipe CrossEntropy(const Problem& problem);
Recipe CrossEntropyGrad(const Problem& problem);

// updates.cc
Recipe Accumulate(const Problem& problem);
Recipe Adamw(const Problem& problem);
Recipe AddInto(const Problem& problem);
Recipe Sgd(const Problem& problem);
Recipe SumSquares(const Problem& problem);

// routing.cc
Recipe EpCombine(const Problem& problem);
Recipe EpDispatch(const Problem& problem);
Recipe EpDispatchGrad(const Problem& problem);
Recipe EpPrepare(const Problem& problem);

// sample.cc
Recipe Sample(const Problem& problem);

}  // namespace moe::cpu::highway
