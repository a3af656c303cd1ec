#pragma once

#include <cublasLt.h>

#include <map>
#include <mutex>
#include <utility>

namespace moe::cuda {

// The handle that a library's `create` makes for the current GPU, which is `ordinal`, or null. It
// is kept for good, since destroying it waits for the whole device and spoils any capture.
inline cublasLtHandle_t LastingLtHandle(decltype(&cublasLtCreate) create, int ordinal) {
  static std::mutex mutex;
  static auto* const handles = new std::map<std::pair<void*, int>, cublasLtHandle_t>;
  const std::lock_guard lock(mutex);
  cublasLtHandle_t& handle = (*handles)[{reinterpret_cast<void*>(create), ordinal}];
  if (handle == nullptr && create(&handle) != CUBLAS_STATUS_SUCCESS) handle = nullptr;
  return handle;
}

}  // namespace moe::cuda
