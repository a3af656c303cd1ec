#include "ops/cuda/runtime.h"

namespace moe::cuda {

Status Check(cudaError_t error, std::string_view what) {
  if (error == cudaSuccess) return OkStatus();
  cudaGetLastError();  // Or it would be reported again for a later, sound call.
  const std::string message = Cat("CUDA failed while ", what, ": ", cudaGetErrorString(error));
  return error == cudaErrorMemoryAllocation ? OutOfMemory(message) : Unavailable(message);
}

DeviceScope::DeviceScope(int ordinal) {
  int current = -1;
  cudaGetDevice(&current);
  if (current == ordinal) return;
  previous_ = current;
  cudaSetDevice(ordinal);  // A failure shows in the call that follows.
}

DeviceScope::~DeviceScope() {
  if (previous_ >= 0) cudaSetDevice(previous_);
}

}  // namespace moe::cuda
