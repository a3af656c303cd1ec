#pragma once

#include <nccl.h>

#include <string>

#include "ops/base/status.h"

namespace moe::cuda {

// NCCL's functions. The library is opened on demand, so that a CUDA build runs without it, and is
// never closed, since its threads may outlive a communicator.
struct NcclLibrary {
  // An empty `path` means $ENGINE_NCCL_LIBRARY, or else the loader's libnccl.so.2. A version that
  // lacks what we need is refused.
  static StatusOr<NcclLibrary> Open(std::string path);

  // "2.28.9"
  static std::string VersionText(int version);

  bool can_cap_blocks() const { return version >= NCCL_VERSION(2, 17, 0); }

  int version = 0;
  decltype(&ncclGetErrorString) describe_result = nullptr;
  decltype(&ncclGetLastError) last_error = nullptr;
  decltype(&ncclGetUniqueId) new_id = nullptr;
  decltype(&ncclCommInitRankConfig) create = nullptr;
  decltype(&ncclCommDestroy) destroy = nullptr;
  decltype(&ncclCommAbort) abort = nullptr;
  decltype(&ncclCommGetAsyncError) state = nullptr;
  decltype(&ncclCommCount) size = nullptr;
  decltype(&ncclCommUserRank) rank = nullptr;
  decltype(&ncclCommCuDevice) device = nullptr;
  decltype(&ncclGroupStart) start_group = nullptr;
  decltype(&ncclGroupEnd) end_group = nullptr;
  decltype(&ncclSend) send = nullptr;
  decltype(&ncclRecv) receive = nullptr;
  // For benchmarks.
  decltype(&ncclAllReduce) all_reduce = nullptr;
  decltype(&ncclAllGather) all_gather = nullptr;
  decltype(&ncclReduceScatter) reduce_scatter = nullptr;
};

}  // namespace moe::cuda
