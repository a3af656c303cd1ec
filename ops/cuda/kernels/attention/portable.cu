// Attention of any type and head size. A warp takes one head of one row, key by key.

#include "ops/cuda/kernels/attention/launchers.h"
#include "ops/cuda/kernels/elements.cuh"
#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/kernels/paged.cuh"
#include "ops/cuda/kernels/reduce.cuh"

namespace moe::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kEach = kMaxHeadSize / kWarp;

struct Heads {
  const void* q;
  const void* keys;
  const void* values;
  void* out;
  float* log_sums;  // May be null.
  Rows rows;
  int heads;
  AttentionOptions options;
  // Without a page table, keys and values are the rows of the step.
  PagedLayout layout;
  const float* sinks;  // May be null.
  int value_size;
};

template <typename T>
__global__ void __launch_bounds__(kWarps* kWarp) AttentionKernel(Heads a) {
  AwaitPreviousKernel();
  const PagedLayout& layout = a.layout;
  const int64_t item = int64_t{blockIdx.x} * kWarps + WarpIndex();
  const int64_t row = item / a.heads;
  if (row >= a.rows.Live()) return;
  const bool paged = layout.page_table != nullptr;
  const int kv_head = item % a.heads / (a.heads / layout.heads);
  const int position =
      paged ? layout.positions[row] : min(max(layout.positions[row], 0), static_cast<int>(row));
  const auto read = [&](const void* base, int64_t start, int size, int i) -> float {
    const int column = i * kWarp + LaneIndex();
    return column < size ? static_cast<float>(static_cast<const T*>(base)[start + column]) : 0;
  };

  float q[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) q[i] = read(a.q, item * layout.head_size, layout.head_size, i);
  float mixed[kEach] = {};
  float largest = a.sinks != nullptr ? a.sinks[item % a.heads] : -INFINITY;
  float total = a.sinks != nullptr ? 1 : 0;
  for (int key = FirstVisible(position, a.options.window); key <= position; ++key) {
    const int64_t head = (row - position + key) * layout.heads + kv_head;
    const int64_t start =
        paged ? layout.KeyAt(layout.table_starts[row], key, kv_head) : head * layout.head_size;
    const int64_t value = paged ? start : head * a.value_size;
    float score = 0;
#pragma unroll
    for (int i = 0; i < kEach; ++i) score += q[i] * read(a.keys, start, layout.head_size, i);
    score = a.options.scale * WarpReduce<Sum>(score);

    const float decay = expf(largest - fmaxf(largest, score));
    largest = fmaxf(largest, score);
    const float weight = expf(score - largest);
    total = total * decay + weight;
#pragma unroll
    for (int i = 0; i < kEach; ++i)
      mixed[i] = mixed[i] * decay + weight * read(a.values, value, a.value_size, i);
  }
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const int column = i * kWarp + LaneIndex();
    if (column < a.value_size)
      static_cast<T*>(a.out)[item * a.value_size + column] = mixed[i] / total;
  }
  if (a.log_sums != nullptr && LaneIndex() == 0) a.log_sums[item] = largest + logf(total);
}

cudaError_t LaunchAttention(const Queue& queue, const Call& call, const void* keys,
                            const void* values, const PagedLayout& layout,
                            const AttentionOptions& options, const Tensor& sinks) {
  const Tensor& q = call.inputs[0];
  const int heads = q.dims[1] / layout.head_size;
  return Launch(q.dtype == DType::kF32 ? AttentionKernel<float> : AttentionKernel<bf16>, queue,
                {dim3(CeilDiv(q.dims[0] * heads, kWarps)), kWarps * kWarp},
                Heads{q.data, keys, values, call.outputs[0].data, call.outputs[1].as<float>(),
                      q.rows(), heads, options, layout, sinks.as<float>(),
                      static_cast<int>(call.outputs[0].dims[1] / heads)});
}

}  // namespace

cudaError_t PortableAttention(const Queue& queue, const Call& call, const AttentionOptions& options,
                              int head_size) {
  const auto& in = call.inputs;
  const PagedLayout layout{.positions = in[3].as<int32_t>(),
                           .heads = static_cast<int>(in[1].dims[1] / head_size),
                           .head_size = head_size};
  return LaunchAttention(queue, call, in[1].data, in[2].data, layout, options, in[4]);
}

cudaError_t PortablePagedAttention(const Queue& queue, const Call& call,
                                   const AttentionOptions& options) {
  const Tensor& cache = call.inputs[4];
  const PagedLayout layout = LayoutOf(call, 1);
  return LaunchAttention(queue, call, cache.data,
                         cache.as<char>() + layout.ValueStride() * SizeOf(cache.dtype), layout,
                         options, call.inputs[6]);
}

}  // namespace moe::cuda
