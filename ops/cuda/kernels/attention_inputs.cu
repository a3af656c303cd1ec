// attention_inputs in one pass.

#include "ops/cuda/kernels/head_lanes.cuh"
#include "ops/cuda/kernels/paged.cuh"

namespace moe::cuda {
namespace {

// In decoding they would each cost a trip to memory, one after the other.
__device__ void PrefetchWeights(const HeadArguments& a) {
  const auto fetch = [&](const HeadNorm& norm, int heads) {
    if (norm.weight != nullptr)
      PrefetchToL2(norm.weight, (norm.whole ? heads : 1) * a.size * sizeof(float));
  };
  if (threadIdx.x != 0) return;
  PrefetchToL2(a.frequencies, a.pairs * sizeof(float));
  fetch(a.q_norm, a.q_heads);
  fetch(a.k_norm, a.kv_heads);
}

template <typename R>
__global__ void __launch_bounds__(kMaxHeadLanes)
    AttentionInputsKernel(const __grid_constant__ HeadArguments a, PagedLayout layout, void* cache,
                          void* q) {
  const HeadLane lane(a);
  const int64_t row = blockIdx.x;
  const bool live = row < a.rows.Live();
  const int position = live ? a.positions[row] : 0;
  int64_t index = lane.IndexInPart(row);
  if (live && !lane.is_q() && !lane.idle()) {
    index = layout.KeyAt(layout.table_starts[row], position, lane.head_in_part()) +
            (lane.is_v() ? layout.ValueStride() : 0) + lane.column();
  }
  if (row == 0) PrefetchWeights(a);
  AwaitPreviousKernel();
  if (!live) return;
  const Halves values = lane.Finished<R>(row, position);
  if (!lane.idle()) lane.Store<R>(lane.is_q() ? q : cache, index, values);
}

}  // namespace

cudaError_t AttentionInputs(const Queue& queue, const Call& call,
                            const AttentionInputOptions& options) {
  const auto& in = call.inputs;
  const Tensor& q = call.outputs[0];
  const PagedLayout layout = LayoutOf(call, 1);
  const int size = layout.head_size;
  const HeadArguments arguments{.qkv = in[0].data,
                                .positions = layout.positions,
                                .frequencies = in[5].as<float>(),
                                .q_norm = HeadNorm::Of(in[6], size),
                                .k_norm = HeadNorm::Of(in[7], size),
                                .rows = q.rows(),
                                .size = size,
                                .pairs = static_cast<int>(in[5].dims[0]),
                                .q_heads = static_cast<int>(q.dims[1] / size),
                                .kv_heads = static_cast<int>(layout.heads),
                                .options = options};
  return Launch(q.dtype == DType::kF32 ? AttentionInputsKernel<Run<float, kVector>>
                                       : AttentionInputsKernel<Run<bf16, kVector>>,
                queue, {dim3(q.dims[0]), HeadLanesOf(in[0].dims[1])}, arguments, layout, in[4].data,
                q.data);
}

}  // namespace moe::cuda
