#include "ranks/shared_gpus.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string>

namespace moe::launch {
namespace {

using Uuid = std::array<unsigned char, 16>;

// Calls a function of the CUDA driver, which need not be installed.
template <typename... Arguments>
bool CallDriver(const char* name, Arguments... arguments) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  void* function = driver != nullptr ? dlsym(driver, name) : nullptr;
  return function != nullptr &&
         reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0;
}

// Of the GPU that a rank takes unless it names one; zeros without a GPU. Counting GPUs would not
// do, since a launcher may show each rank only its own.
Uuid GpuOf(const Place& place) {
  int count = 0;
  int device = 0;
  Uuid uuid = {};
  const bool found = CallDriver("cuInit", 0U) && CallDriver("cuDeviceGetCount", &count) &&
                     count > 0 && CallDriver("cuDeviceGet", &device, place.local_rank % count) &&
                     CallDriver("cuDeviceGetUuid_v2", uuid.data(), device);
  return found ? uuid : Uuid();
}

}  // namespace

void AllowSharedGpus(const Group& group, const Place& place) {
  const Uuid mine = GpuOf(place);
  std::vector<Uuid> gpus = group.AllGather("comparing GPUs", std::span(&mine, 1)).value();
  std::erase(gpus, Uuid());
  std::ranges::sort(gpus);
  if (std::ranges::adjacent_find(gpus) == gpus.end()) return;

  setenv("NCCL_HOSTID", ("engine-rank-" + std::to_string(place.rank)).c_str(), 0);
  if (place.local_size < place.size) return;
  setenv("NCCL_SOCKET_IFNAME", "lo", 0);
  setenv("NCCL_IB_DISABLE", "1", 0);
}

}  // namespace moe::launch
