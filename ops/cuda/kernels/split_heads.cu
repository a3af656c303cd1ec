// split_heads and its gradient, each in one pass.

#include "ops/cuda/kernels/decoder_gradient_launchers.h"
#include "ops/cuda/kernels/head_lanes.cuh"

namespace moe::cuda {
namespace {

struct HeadParts {
  void* q;
  void* k;
  void* v;

  __device__ void* Of(const HeadLane& lane) const { return lane.OfPart(q, k, v); }
};

template <typename R>
__global__ void __launch_bounds__(kMaxHeadLanes)
    SplitHeadsKernel(const __grid_constant__ HeadArguments a, HeadParts results) {
  const HeadLane lane(a);
  const int64_t row = blockIdx.x;
  AwaitPreviousKernel();
  if (row >= a.rows.Live()) return;
  const Halves x = lane.Read<R>(row);
  const Halves values = lane.Finished(x, lane.Prepare(a.positions[row]));
  if (!lane.idle()) lane.Store<R>(results.Of(lane), lane.IndexInPart(row), values);
}

// With norms a block takes every gridDim.x-th token, and leaves a row of q and of k in `sums`: its
// part of the weights' gradients. Without them it takes one token.
template <typename R, bool kNormed>
__global__ void __launch_bounds__(kMaxHeadLanes)
    SplitHeadsGradKernel(const __grid_constant__ HeadArguments a, HeadParts gradients, void* dqkv,
                         HeadParts sums) {
  __shared__ Angles angles;
  __shared__ float squares[kMaxHeadLanes];
  __shared__ float products[kMaxHeadLanes];
  const HeadLane lane(a);
  const bool normed = kNormed && lane.normed();
  const float limit = a.options.limit;
  AwaitPreviousKernel();
  const int64_t live = a.rows.Live();

  Halves dweight{};
  for (int64_t row = blockIdx.x; row < live; row += gridDim.x) {
    Halves g{};
    Halves x{};
    if (!lane.idle()) {
      g = lane.Load<R>(gradients.Of(lane), lane.IndexInPart(row));
      if (normed || limit > 0) x = lane.Load<R>(a.qkv, lane.IndexInQkv(row));
    }
    angles.Compute(a, a.positions[row]);
    if (kNormed) lane.SumEachHead(Dot(x, x), squares);
    __syncthreads();
    if (!lane.is_v()) lane.Turn(angles, -1, g);

    const float factor = normed ? rsqrtf(lane.MeanOverNorm(squares) + a.options.epsilon) : 1;
    const auto pass = [&](float d, float value, float weight = 1) {
      return limit == 0 || fabsf(value * factor * weight) <= limit ? d : 0;
    };
    if (normed) {
      const Halves weights = lane.Weights();
      g = Map(pass, g, x, weights);
      dweight = Map([&](float sum, float d, float value) { return fmaf(d * value, factor, sum); },
                    dweight, g, x);
      g = Map([](float d, float weight) { return d * weight; }, g, weights);
    } else {
      g = Map(pass, g, x);
    }
    if (kNormed) {
      lane.SumEachHead(Dot(g, x), products);
      __syncthreads();
    }
    if (normed) {
      const float along = lane.MeanOverNorm(products) * factor * factor;
      g = Map([&](float d, float value) { return factor * fmaf(-value, along, d); }, g, x);
    }
    if (!lane.idle()) lane.Store<R>(dqkv, lane.IndexInQkv(row), g);
    if (!kNormed) return;
  }
  if (normed) lane.Store<HeadLane::F32>(sums.Of(lane), lane.IndexInPart(blockIdx.x), dweight);
}

template <bool kNormed>
auto SplitHeadsGradKernelOf(DType dtype) {
  return dtype == DType::kF32 ? SplitHeadsGradKernel<Run<float, kVector>, kNormed>
                              : SplitHeadsGradKernel<Run<bf16, kVector>, kNormed>;
}

// `in` is (qkv, positions, frequencies, q_weight, k_weight), and `parts` are like (q, k, v).
HeadArguments HeadArgumentsOf(const Tensor* in, const Tensor* parts,
                              const AttentionInputOptions& options, int size) {
  return {.qkv = in[0].data,
          .positions = in[1].as<int32_t>(),
          .frequencies = in[2].as<float>(),
          .q_norm = HeadNorm::Of(in[3], size),
          .k_norm = HeadNorm::Of(in[4], size),
          .rows = parts[0].rows(),
          .size = size,
          .pairs = static_cast<int>(in[2].dims[0]),
          .q_heads = static_cast<int>(parts[0].dims[1] / size),
          .kv_heads = static_cast<int>(parts[1].dims[1] / size),
          .options = options};
}

}  // namespace

cudaError_t SplitHeads(const Queue& queue, const Call& call, const AttentionInputOptions& options,
                       int head_size) {
  const Tensor& qkv = call.inputs[0];
  const auto& out = call.outputs;
  return Launch(qkv.dtype == DType::kF32 ? SplitHeadsKernel<Run<float, kVector>>
                                         : SplitHeadsKernel<Run<bf16, kVector>>,
                queue, {dim3(qkv.dims[0]), HeadLanesOf(qkv.dims[1])},
                HeadArgumentsOf(&qkv, out.data(), options, head_size),
                HeadParts{out[0].data, out[1].data, out[2].data});
}

cudaError_t SplitHeadsGrad(const Queue& queue, const Call& call,
                           const AttentionInputOptions& options, int head_size) {
  const auto& in = call.inputs;
  const Tensor& dqkv = call.outputs[0];
  const HeadArguments arguments = HeadArgumentsOf(&in[3], in.data(), options, head_size);
  const HeadParts gradients{in[0].data, in[1].data, in[2].data};
  const int threads = HeadLanesOf(dqkv.dims[1]);
  if (!in[6].present()) {
    return Launch(SplitHeadsGradKernelOf<false>(dqkv.dtype), queue, {dim3(dqkv.dims[0]), threads},
                  arguments, gradients, dqkv.data, HeadParts{});
  }
  const int64_t parts = PartsOfRows(queue.chip, dqkv.dims[0], threads);
  auto* of_q = static_cast<float*>(call.workspace);
  float* sums[] = {of_q, of_q + parts * in[0].dims[1]};
  cudaError_t error =
      Launch(SplitHeadsGradKernelOf<true>(dqkv.dtype), queue, {dim3(parts), threads}, arguments,
             gradients, dqkv.data, HeadParts{sums[0], sums[1]});
  for (int i = 0; i < 2 && error == cudaSuccess; ++i) {
    const Tensor& dweight = call.outputs[1 + i];
    error = SumParts(queue, sums[i], parts * in[i].dims[1] / dweight.dims[0], dweight);
  }
  return error;
}

int64_t SplitHeadsGradWorkspace(const Chip& chip, const Dims& dqkv) {
  return PartsOfRows(chip, dqkv[0], HeadLanesOf(dqkv[1])) * dqkv[1] * SizeOf(DType::kF32);
}

}  // namespace moe::cuda
