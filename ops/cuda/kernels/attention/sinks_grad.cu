// The gradient of attention's sinks. A block takes a head.

#include "ops/cuda/kernels/attention/sinks_grad.h"
#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/kernels/reduce.cuh"

namespace moe::cuda {
namespace {

constexpr int kThreads = 512;

__global__ void __launch_bounds__(kThreads)
    SinksGradKernel(QuerySums sums, const float* sinks, Rows rows, float* dsinks) {
  AwaitPreviousKernel();
  const int64_t live = rows.Live();
  const float sink = sinks[blockIdx.x];
  float sum = 0;
  for (int64_t row = threadIdx.x; row < live; row += kThreads) {
    const int64_t query = row * sums.row_stride + blockIdx.x * sums.head_stride;
    sum -= expf(sink - sums.to_natural * sums.log_sums[query]) * sums.dy_dot_out[query];
  }
  sum = BlockReduce<Sum>(sum);
  if (threadIdx.x == 0) dsinks[blockIdx.x] = sum;
}

}  // namespace

cudaError_t SinksGrad(const Queue& queue, const Call& call, const QuerySums& sums) {
  const Tensor& sinks = call.inputs[7];
  if (!sinks.present()) return cudaSuccess;
  return Launch(SinksGradKernel, queue, {dim3(sinks.dims[0]), kThreads}, sums, sinks.as<float>(),
                call.inputs[0].rows(), call.outputs[3].as<float>());
}

}  // namespace moe::cuda
