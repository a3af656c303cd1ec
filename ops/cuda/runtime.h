#pragma once

// Calling the CUDA runtime as a guest in the host's process.

#include <cuda_runtime_api.h>

#include <memory>
#include <string_view>
#include <type_traits>

#include "ops/base/status.h"

namespace moe::cuda {

// `what` names the attempt, as in "allocating memory".
Status Check(cudaError_t error, std::string_view what);

// Found through the runtime, so that nothing links the driver's library. Null without a driver.
template <typename Function>
Function FindInDriver(const char* name) {
  void* function = nullptr;
  cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault);
  return reinterpret_cast<Function>(function);
}

// Makes a device current, and gives the thread its earlier one back.
class DeviceScope {
 public:
  explicit DeviceScope(int ordinal);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  int previous_ = -1;  // -1 when nothing was changed.
};

// While it lives, this thread's allocations and waits are no error, and spoil no capture of another
// stream.
class BesideCaptures {
 public:
  BesideCaptures() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  ~BesideCaptures() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  BesideCaptures(const BesideCaptures&) = delete;
  BesideCaptures& operator=(const BesideCaptures&) = delete;

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

// Owns a handle of the runtime.
template <typename Handle, cudaError_t (*kDestroy)(Handle)>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>,
                              std::integral_constant<decltype(kDestroy), kDestroy>>;

}  // namespace moe::cuda
