#include "ops/cuda/runtime.h"

#include <cuda.h>

namespace moe::cuda {
namespace {

// A new thread has none, and asking for its device gives it none. The driver's own calls need one.
bool ThreadHasContext() {
  static const auto get = FindInDriver<decltype(&cuCtxGetCurrent)>("cuCtxGetCurrent");
  CUcontext context = nullptr;
  return get != nullptr && get(&context) == CUDA_SUCCESS && context != nullptr;
}

// cudaSetDevice would start a GPU that the process has not used, and take a context's memory there.
void ReturnTo(int ordinal) {
  static const auto state =
      FindInDriver<decltype(&cuDevicePrimaryCtxGetState)>("cuDevicePrimaryCtxGetState");
  static const auto set = FindInDriver<decltype(&cuCtxSetCurrent)>("cuCtxSetCurrent");
  if (state == nullptr || set == nullptr) return;
  unsigned flags = 0;
  int started = 0;
  if (state(ordinal, &flags, &started) == CUDA_SUCCESS && started == 0) {
    set(nullptr);
  } else {
    cudaSetDevice(ordinal);
  }
}

}  // namespace

Status Check(cudaError_t error, std::string_view what) {
  if (error == cudaSuccess) return OkStatus();
  cudaGetLastError();  // Or it would be reported again for a later, sound call.
  const std::string message = Cat("CUDA failed while ", what, ": ", cudaGetErrorString(error));
  return error == cudaErrorMemoryAllocation ? OutOfMemory(message) : Unavailable(message);
}

DeviceScope::DeviceScope(int ordinal) {
  int current = 0;
  if (ThreadHasContext()) {
    cudaGetDevice(&current);
    if (current == ordinal) return;
  }
  if (current != ordinal) previous_ = current;
  cudaSetDevice(ordinal);  // A failure shows in the call that follows.
}

DeviceScope::~DeviceScope() {
  if (previous_ >= 0) ReturnTo(previous_);
}

}  // namespace moe::cuda
