#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/matmul/lt_arrays.h"

namespace moe::cuda {
namespace {

constexpr int kDescribingThreads = 256;

__global__ void DescribeGroupsKernel(const MatmulOperands op, const LtArrays arrays) {
  AwaitPreviousKernel();
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < op.placed.count) arrays.Describe(op, index);
}

}  // namespace

cudaError_t DescribeGroups(const Queue& queue, const MatmulOperands& op, const LtArrays& arrays) {
  return Launch(DescribeGroupsKernel, queue,
                {dim3(CeilDiv(op.placed.count, kDescribingThreads)), kDescribingThreads}, op,
                arrays);
}

}  // namespace moe::cuda
