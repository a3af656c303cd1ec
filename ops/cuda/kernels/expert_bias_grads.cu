// What the experts' biases add to their backward pass.

#include "ops/cuda/kernels/gradient_launchers.h"
#include "ops/cuda/kernels/warpwise.cuh"

namespace moe::cuda {
namespace {

// A block sums a few runs of columns over one expert's rows, which it takes kDown at a time.
constexpr int kAcross = 8;
constexpr int kDown = 32;
constexpr int kThreads = kAcross * kDown;

template <typename R>
__global__ void __launch_bounds__(kThreads)
    ColumnSumsKernel(const void* dy, const int32_t* offsets, const float* row_weights,
                     int64_t columns, float* sums) {
  constexpr int kColumns = kAcross * R::kLength;
  __shared__ float parts[kDown][kColumns];
  AwaitPreviousKernel();
  const int down = threadIdx.x / kAcross;
  const int own = threadIdx.x % kAcross * R::kLength;
  const int64_t first = int64_t{blockIdx.x} * kColumns;
  const int64_t end = first + own < columns ? offsets[blockIdx.y + 1] : 0;

  Floats<R::kLength> part{};
#pragma unroll 4
  for (int64_t row = offsets[blockIdx.y] + down; row < end; row += kDown) {
    const float weight = row_weights != nullptr ? row_weights[row] : 1;
    part = Map([&](float sum, float value) { return fmaf(weight, value, sum); }, part,
               R::Load(dy, row * columns + first + own));
  }
#pragma unroll
  for (int i = 0; i < R::kLength; ++i) parts[down][own + i] = part.at[i];
  __syncthreads();

  if (threadIdx.x >= kColumns || first + threadIdx.x >= columns) return;
  float sum = 0;
  for (int i = 0; i < kDown; ++i) sum += parts[i][threadIdx.x];
  sums[blockIdx.y * columns + first + threadIdx.x] = sum;
}

struct RoutedBiasGradOp {
  const void* dy;
  const float* bias;
  const float* weights;
  const int32_t* offsets;
  const int32_t* places;
  const float* row_scalars;
  int experts;
  int64_t columns;
  float* scalars;
  float* row_weights;

  template <typename R>
  __device__ void Apply(int64_t slot) const {
    const int32_t row = places[slot];
    if (row < 0) return;
    // The row's expert is the number of those that end before it.
    int ended = 0;
    for (int e = LaneIndex(); e < experts; e += kWarp) ended += offsets[e + 1] <= row ? 1 : 0;
    const int64_t expert = WarpReduce<Sum>(ended);

    float sum = 0;
    ForLaneRuns<R>(columns, [&](int64_t column) {
      sum = Dot(R::Load(dy, row * columns + column),
                Run<float, R::kLength>::Load(bias, expert * columns + column), sum);
    });
    sum = WarpReduce<Sum>(sum);
    if (LaneIndex() != 0) return;
    scalars[row] = row_scalars[row] + sum;
    row_weights[row] = weights[slot];
  }
};

}  // namespace

cudaError_t GroupedBiasGrad(const Queue& queue, const Call& call) {
  const auto& in = call.inputs;
  const Tensor& sums = call.outputs[0];
  const int64_t columns = sums.dims[1];
  return WithRun(in[0].dtype, columns, [&]<typename R>(R) {
    const dim3 grid(CeilDiv(columns, kAcross * R::kLength), sums.dims[0]);
    return Launch(ColumnSumsKernel<R>, queue, {grid, kThreads}, in[0].data, in[1].as<int32_t>(),
                  in[2].as<float>(), columns, sums.as<float>());
  });
}

cudaError_t RoutedBiasGrad(const Queue& queue, const Call& call) {
  const auto& in = call.inputs;
  const RoutedBiasGradOp op{.dy = in[0].data,
                            .bias = in[1].as<float>(),
                            .weights = in[2].as<float>(),
                            .offsets = in[3].as<int32_t>(),
                            .places = in[4].as<int32_t>(),
                            .row_scalars = in[5].as<float>(),
                            .experts = static_cast<int>(in[1].dims[0]),
                            .columns = in[0].dims[1],
                            .scalars = call.outputs[0].as<float>(),
                            .row_weights = call.outputs[1].as<float>()};
  const Rows slots = ItemsOf(in[4].rows(), in[4].dims[1]);
  return ForEachSpan(queue, slots, in[0].dtype, op.columns, op);
}

}  // namespace moe::cuda
