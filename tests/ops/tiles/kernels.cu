#include <mutex>

#include "ops/cuda/tiles.cuh"
#include "tests/ops/tiles/job.h"
#include "tests/ops/tiles/kernels.h"

namespace moe::test {
namespace {

template <typename T>
__global__ void __launch_bounds__(256)
    JobKernel(const tiles::DeviceContext context, const Job job) {
  Work<T>(context, job);
}

__global__ void CopyKernel(uint4* target, const uint4* source, int64_t count) {
  for (int64_t index = threadIdx.x; index < count; index += blockDim.x)
    target[index] = source[index];
}

// By Type.
constexpr decltype(&JobKernel<float>) kJobKernels[] = {JobKernel<float>, JobKernel<__half>,
                                                       JobKernel<__nv_bfloat16>};

// Threads that launch at the same moment can be given one hardware queue.
std::mutex launching;

}  // namespace

cudaError_t WarmUp(cudaStream_t stream) {
  cudaFuncAttributes attributes;
  for (const auto kernel : kJobKernels) cudaFuncGetAttributes(&attributes, kernel);
  const cudaError_t error = QueueCopy(nullptr, nullptr, 0, stream);
  return error != cudaSuccess ? error : cudaStreamSynchronize(stream);
}

cudaError_t QueueJob(const tiles::DeviceContext& context, const Job& job, int threads,
                     cudaStream_t stream) {
  const std::lock_guard lock(launching);
  kJobKernels[static_cast<int>(job.what.type)]<<<job.blocks, threads, 0, stream>>>(context, job);
  return cudaGetLastError();
}

cudaError_t QueueCopy(void* target, const void* source, int64_t bytes, cudaStream_t stream) {
  const std::lock_guard lock(launching);
  CopyKernel<<<1, 1024, 0, stream>>>(static_cast<uint4*>(target), static_cast<const uint4*>(source),
                                     bytes / sizeof(uint4));
  return cudaGetLastError();
}

}  // namespace moe::test
