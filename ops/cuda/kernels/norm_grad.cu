// rms_norm_grad in one pass. A block takes every gridDim.x-th row, and a thread keeps the same run
// of columns throughout, so that its part of the weight's gradient stays in registers.

#include <algorithm>

#include "ops/cuda/kernels/decoder_gradient_launchers.h"
#include "ops/cuda/kernels/elements.cuh"
#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/kernels/reduce.cuh"

namespace moe::cuda {
namespace {

struct NormGradArguments {
  const void* dy;
  const void* x;
  const float* weight;
  const void* residual;  // These two and dbranch may be null.
  const void* more_dy;
  void* dx;
  void* dbranch;
  float* parts;  // Of the weight's gradient, a row for each block.
  Rows rows;
  int columns;
  float epsilon;
  float branch_scale;
};

// Both sums over the block with one barrier. Calls in a row must not use the same `of_warp`.
__device__ __forceinline__ float2 BlockSums(float a, float b, float2 (&of_warp)[kWarp]) {
  const float2 own{WarpReduce<Sum>(a), WarpReduce<Sum>(b)};
  if (LaneIndex() == 0) of_warp[WarpIndex()] = own;
  __syncthreads();
  float2 sums{};
  for (int warp = 0; warp < blockDim.x / kWarp; ++warp) {
    sums = {sums.x + of_warp[warp].x, sums.y + of_warp[warp].y};
  }
  return sums;
}

template <typename R>
__global__ void __launch_bounds__(kMaxNormGradColumns / kVector)
    NormGradKernel(NormGradArguments a) {
  using Values = Floats<kVector>;
  using F32 = Run<float, kVector>;
  __shared__ float2 of_warp[2][kWarp];
  AwaitPreviousKernel();
  const int column = threadIdx.x * kVector;
  const bool active = column < a.columns;
  const Values weight = active ? F32::Load(a.weight, column) : Values{};
  const int64_t live = a.rows.Live();

  Values dweight{};
  int turn = 0;
  for (int64_t row = blockIdx.x; row < live; row += gridDim.x, turn ^= 1) {
    const int64_t index = row * a.columns + column;
    using Raw = Packed<typename R::T, kVector>;
    // All four loads are in flight before the first is unpacked.
    const auto fetch = [&](const void* base) {
      return active && base != nullptr
                 ? *reinterpret_cast<const Raw*>(static_cast<const typename R::T*>(base) + index)
                 : Raw{};
    };
    const Raw raw[] = {fetch(a.dy), fetch(a.more_dy), fetch(a.x), fetch(a.residual)};
    const Values dy = Map(Sum(), R::Load(&raw[0], 0), R::Load(&raw[1], 0));
    const Values x = R::Load(&raw[2], 0);
    const Values g = Map([](float d, float w) { return d * w; }, dy, weight);
    const float2 sums = BlockSums(Dot(x, x), Dot(g, x), of_warp[turn]);
    if (!active) continue;

    const float factor = rsqrtf(sums.x / a.columns + a.epsilon);
    const float along = sums.y * factor * factor / a.columns;
    dweight = Map([&](float sum, float d, float value) { return fmaf(d * value, factor, sum); },
                  dweight, dy, x);
    const auto project = [&](float d, float value, float residual) {
      return R::Round(fmaf(factor, fmaf(-value, along, d), residual));
    };
    const Values dx = Map(project, g, x, R::Load(&raw[3], 0));
    R::Store(a.dx, index, dx);
    if (a.dbranch != nullptr) {
      R::Store(a.dbranch, index, Map([&](float d) { return a.branch_scale * d; }, dx));
    }
  }
  if (active) F32::Store(a.parts, int64_t{blockIdx.x} * a.columns + column, dweight);
}

int NormGradThreads(const Dims& dy) { return RoundUp(dy[1] / kVector, kWarp); }

}  // namespace

cudaError_t RmsNormGrad(const Queue& queue, const Call& call, float epsilon, float branch_scale) {
  const auto& in = call.inputs;
  const NormGradArguments arguments{.dy = in[0].data,
                                    .x = in[1].data,
                                    .weight = in[2].as<float>(),
                                    .residual = in[3].data,
                                    .more_dy = in[4].data,
                                    .dx = call.outputs[0].data,
                                    .dbranch = call.outputs[2].data,
                                    .parts = static_cast<float*>(call.workspace),
                                    .rows = in[0].rows(),
                                    .columns = static_cast<int>(in[0].dims[1]),
                                    .epsilon = epsilon,
                                    .branch_scale = branch_scale};
  const int threads = NormGradThreads(in[0].dims);
  const int64_t parts = PartsOfRows(queue.chip, in[0].dims[0], threads);
  const cudaError_t error = Launch(in[0].dtype == DType::kF32 ? NormGradKernel<Run<float, kVector>>
                                                              : NormGradKernel<Run<bf16, kVector>>,
                                   queue, {dim3(parts), threads}, arguments);
  return error != cudaSuccess ? error : SumParts(queue, arguments.parts, parts, call.outputs[1]);
}

int64_t RmsNormGradWorkspace(const Chip& chip, const Dims& dy) {
  return PartsOfRows(chip, dy[0], NormGradThreads(dy)) * dy[1] * SizeOf(DType::kF32);
}

}  // namespace moe::cuda
