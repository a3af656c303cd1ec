// RMS norm, with or without the residual add before it. A block takes one span of a row.

#include <algorithm>

#include "ops/cuda/kernels/elements.cuh"
#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/kernels/reduce.cuh"

namespace moe::cuda {
namespace {

constexpr int kMaxThreads = 1024;

struct NormArguments {
  const void* x;
  const void* branch;  // Null for no add.
  const float* weight;
  void* sum;
  void* y;
  Rows rows;
  int spans;  // In a row.
  int span;
  float scale;
  float epsilon;
};

template <typename R>
__global__ void __launch_bounds__(kMaxThreads) NormKernel(NormArguments a) {
  constexpr int N = R::kLength;
  if (N == kVector && blockIdx.x == 0 && threadIdx.x == 0)
    PrefetchToL2(a.weight, a.span * sizeof(float));
  AwaitPreviousKernel();
  if (blockIdx.x / a.spans >= a.rows.Live()) return;
  const int64_t start = int64_t{blockIdx.x} * a.span;
  const int first = threadIdx.x * N;
  const int stride = blockDim.x * N;

  // A thread's first run, which is usually its only one, stays in registers.
  using Weights = Run<float, N>;
  const Floats<N> first_weights = Weights::Load(a.weight, min(first, a.span - N));
  Floats<N> kept{};
  float squares = 0;
  for (int column = first; column < a.span; column += stride) {
    Floats<N> values = R::Load(a.x, start + column);
    if (a.branch != nullptr) {
      const auto add = [&](float x, float branch) { return R::Round(fmaf(a.scale, branch, x)); };
      values = Map(add, values, R::Load(a.branch, start + column));
      R::Store(a.sum, start + column, values);
    }
    if (column == first) kept = values;
    squares = Dot(values, values, squares);
  }
  const float factor = rsqrtf(BlockReduce<Sum>(squares) / a.span + a.epsilon);

  const void* source = a.branch != nullptr ? a.sum : a.x;
  for (int column = first; column < a.span; column += stride) {
    if (column != first) kept = R::Load(source, start + column);
    const auto weigh = [&](float x, float weight) { return x * factor * weight; };
    R::Store(a.y, start + column,
             Map(weigh, kept, column == first ? first_weights : Weights::Load(a.weight, column)));
  }
}

cudaError_t LaunchNorm(const Queue& queue, const Tensor& x, const Tensor& weight, NormArguments a) {
  a.x = x.data;
  a.weight = weight.as<float>();
  a.rows = x.rows();
  a.span = weight.dims[0];
  a.spans = x.columns() / a.span;
  return WithRun(x.dtype, a.span, [&]<typename R>(R) {
    const int threads = std::min(kMaxThreads, RoundUp(a.span / R::kLength, kWarp));
    return Launch(NormKernel<R>, queue, {dim3(x.dims[0] * a.spans), threads}, a);
  });
}

}  // namespace

cudaError_t RmsNorm(const Queue& queue, const Call& call, float epsilon) {
  return LaunchNorm(queue, call.inputs[0], call.inputs[1],
                    {.y = call.outputs[0].data, .epsilon = epsilon});
}

cudaError_t AddRmsNorm(const Queue& queue, const Call& call, float scale, float epsilon) {
  return LaunchNorm(queue, call.inputs[0], call.inputs[2],
                    {.branch = call.inputs[1].data,
                     .sum = call.outputs[0].data,
                     .y = call.outputs[1].data,
                     .scale = scale,
                     .epsilon = epsilon});
}

}  // namespace moe::cuda
