#include "ops/cuda/nccl/library.h"

#include <dlfcn.h>

#include <cstdlib>

namespace moe::cuda {
namespace {

constexpr int kOldestVersion = NCCL_VERSION(2, 14, 0);

StatusOr<void*> Load(const std::string& path) {
  // By its bare name, the loader gives the copy that the host has loaded, if it has one.
  void* handle = dlopen(path.empty() ? "libnccl.so.2" : path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle != nullptr) return handle;
  const std::string cause = dlerror();
  if (path.empty()) handle = dlopen(MOE_CUDA_LIBRARY_DIR "/libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
  if (handle != nullptr) return handle;
  return NotFound("processes on GPUs need NCCL, which cannot be opened (", cause,
                  "); set ENGINE_NCCL_LIBRARY to the path of libnccl.so.2");
}

template <typename Function>
Status Find(void* handle, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(handle, name));
  return function != nullptr ? OkStatus() : Unsupported("the NCCL library lacks ", name);
}

}  // namespace

StatusOr<NcclLibrary> NcclLibrary::Open(std::string path) {
  const char* named = std::getenv("ENGINE_NCCL_LIBRARY");
  if (path.empty() && named != nullptr) path = named;
  MOE_ASSIGN_OR_RETURN(void* handle, Load(path));

  NcclLibrary nccl;
  decltype(&ncclGetVersion) get_version = nullptr;
  MOE_RETURN_IF_ERROR(Find(handle, "ncclGetVersion", get_version));
  if (get_version(&nccl.version) != ncclSuccess || nccl.version < kOldestVersion) {
    return Unsupported("NCCL ", VersionText(nccl.version),
                       " lacks non-blocking communicators, which deadlines need; use ",
                       VersionText(kOldestVersion), " or later");
  }
  for (const Status& found : {
           Find(handle, "ncclGetErrorString", nccl.describe_result),
           Find(handle, "ncclGetLastError", nccl.last_error),
           Find(handle, "ncclGetUniqueId", nccl.new_id),
           Find(handle, "ncclCommInitRankConfig", nccl.create),
           Find(handle, "ncclCommDestroy", nccl.destroy),
           Find(handle, "ncclCommAbort", nccl.abort),
           Find(handle, "ncclCommGetAsyncError", nccl.state),
           Find(handle, "ncclCommCount", nccl.size),
           Find(handle, "ncclCommUserRank", nccl.rank),
           Find(handle, "ncclCommCuDevice", nccl.device),
           Find(handle, "ncclGroupStart", nccl.start_group),
           Find(handle, "ncclGroupEnd", nccl.end_group),
           Find(handle, "ncclSend", nccl.send),
           Find(handle, "ncclRecv", nccl.receive),
           Find(handle, "ncclAllReduce", nccl.all_reduce),
           Find(handle, "ncclAllGather", nccl.all_gather),
           Find(handle, "ncclReduceScatter", nccl.reduce_scatter),
       }) {
    MOE_RETURN_IF_ERROR(found);
  }
  return nccl;
}

std::string NcclLibrary::VersionText(int version) {
  const int major = version < 10000 ? 1000 : 10000;  // The code gained a digit in 2.9.
  return Cat(version / major, ".", version % major / 100, ".", version % 100);
}

}  // namespace moe::cuda
