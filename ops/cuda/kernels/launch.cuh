#pragma once

// Launching a kernel so that its start overlaps the end of the one before it.

#include <cuda_runtime.h>

#include <cstdint>
#include <mutex>

#include "ops/cuda/kernels/launchers.h"

namespace moe::cuda {

inline constexpr int kLargestCluster = 8;  // That every GPU with clusters has.

struct Shape {
  dim3 grid;
  int threads;
  int shared_bytes = 0;
  int cluster = 1;
};

// A kernel's limit only rises, since another thread may be about to launch it with more.
inline cudaError_t AllowShared(const void* kernel, int bytes) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  cudaFuncAttributes now;
  if (const cudaError_t error = cudaFuncGetAttributes(&now, kernel)) return error;
  if (now.maxDynamicSharedSizeBytes >= bytes) return cudaSuccess;
  return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
}

// From sm_90 on the kernel may start while the previous one still runs, so every kernel launched
// here calls AwaitPreviousKernel before it touches memory that another kernel uses.
template <typename... Parameters, typename... Arguments>
cudaError_t Launch(void (*kernel)(Parameters...), const Queue& queue, const Shape& shape,
                   const Arguments&... arguments) {
  if (shape.grid.x == 0 || shape.grid.y == 0 || shape.grid.z == 0) return cudaSuccess;
  if (shape.shared_bytes > 48 * 1024) {
    const cudaError_t error =
        AllowShared(reinterpret_cast<const void*>(kernel), shape.shared_bytes);
    if (error != cudaSuccess) return error;
  }
  cudaLaunchAttribute attributes[2] = {};
  attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[0].val.programmaticStreamSerializationAllowed = queue.spare == 0 ? 1 : 0;
  attributes[1].id = cudaLaunchAttributeClusterDimension;
  attributes[1].val.clusterDim = {static_cast<unsigned>(shape.cluster), 1, 1};

  cudaLaunchConfig_t config = {};
  config.gridDim = shape.grid;
  config.blockDim = dim3(shape.threads);
  config.dynamicSmemBytes = shape.shared_bytes;
  config.stream = queue.stream;
  config.attrs = attributes;
  config.numAttrs = queue.chip.capability < 90 ? 0 : shape.cluster > 1 ? 2 : 1;
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

__device__ __forceinline__ void AwaitPreviousWrites() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Lets the next kernel begin its preamble, once every block has said so or ended.
__device__ __forceinline__ void StartNextKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// The usual order of the two, in which the next kernel overlaps none but this one.
__device__ __forceinline__ void AwaitPreviousKernel() {
  AwaitPreviousWrites();
  StartNextKernel();
}

// Starts fetching into L2, which is coherent, so it is safe before AwaitPreviousKernel. `data` and
// `bytes` are multiples of 16.
__device__ __forceinline__ void PrefetchToL2([[maybe_unused]] const void* data,
                                             [[maybe_unused]] uint32_t bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(data), "r"(bytes) : "memory");
#endif
}

}  // namespace moe::cuda
