// attention_inputs in one pass.

#include "ops/cuda/kernels/head_lanes.cuh"
#include "ops/cuda/kernels/paged.cuh"

namespace moe::cuda {
namespace {

// With few rows the time is all latency, so kAhead does what it can while the projection still
// runs. The attention may start meanwhile too, and fetch its pages.
template <typename R, bool kAhead>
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
  HeadLane::Prepared prepared;
  if (kAhead) prepared = lane.Prepare(position);
  StartNextKernel();
  AwaitPreviousWrites();
  if (!live) return;
  const Halves x = lane.Read<R>(row);
  if (!kAhead) prepared = lane.Prepare(position);
  const Halves values = lane.Finished(x, prepared);
  if (!lane.idle()) lane.Store<R>(lane.is_q() ? q : cache, index, values);
}

template <typename T>
auto KernelFor(bool few_rows) {
  using R = Run<T, kVector>;
  return few_rows ? AttentionInputsKernel<R, true> : AttentionInputsKernel<R, false>;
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
  const bool few = q.dims[0] <= queue.multiprocessors();
  return Launch(q.dtype == DType::kF32 ? KernelFor<float>(few) : KernelFor<bf16>(few), queue,
                {dim3(q.dims[0]), HeadLanesOf(in[0].dims[1])}, arguments, layout, in[4].data,
                q.data);
}

}  // namespace moe::cuda
