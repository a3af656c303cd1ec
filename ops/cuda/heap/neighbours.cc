#include "ops/cuda/heap/neighbours.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <random>

#include "ops/cuda/cuda_device.h"
#include "ops/cuda/heap/agreeing.h"
#include "ops/cuda/runtime.h"

namespace moe::cuda {
namespace {

using Uuid = std::array<char, sizeof(cudaUUID_t)>;

struct Place {
  uint64_t process = 0;
  Uuid gpu = {};
  int multiprocessors = 0;
};

// Process ids repeat among containers, and a forked child inherits the random part.
uint64_t ThisProcess() {
  static const uint64_t random = std::random_device()();
  return random << 32 | static_cast<uint32_t>(getpid());
}

StatusOr<Place> PlaceOn(int ordinal) {
  if (const int count = CountDevices(); ordinal >= count) {
    cudaGetLastError();  // Left by the attempt to make it current.
    return NotFound("there is no GPU ", ordinal, "; this process sees ", count);
  }
  cudaDeviceProp properties{};
  MOE_RETURN_IF_ERROR(Check(cudaGetDeviceProperties(&properties, ordinal), "describing the GPU"));
  Place place = {.process = ThisProcess(), .multiprocessors = properties.multiProcessorCount};
  std::memcpy(place.gpu.data(), &properties.uuid, place.gpu.size());
  return place;
}

// Returns whether atomics reach all of `places` too.
StatusOr<bool> Reach(std::span<const Place> places, int ordinal) {
  const int count = CountDevices();
  std::vector<Uuid> visible;
  for (int gpu = 0; gpu < count; ++gpu) {
    MOE_ASSIGN_OR_RETURN(const Place place, PlaceOn(gpu));
    visible.push_back(place.gpu);
  }

  bool atomics = true;
  for (const Place& place : places) {
    const int gpu = static_cast<int>(std::ranges::find(visible, place.gpu) - visible.begin());
    if (gpu == ordinal) continue;
    if (gpu == count) {  // Hidden from this process. Opening its memory will tell.
      atomics = false;
      continue;
    }
    int reaches = 0;
    int native = 0;
    MOE_RETURN_IF_ERROR(Check(cudaDeviceCanAccessPeer(&reaches, ordinal, gpu), "asking for peers"));
    if (reaches == 0) return Unsupported("GPU ", ordinal, " cannot reach the memory of GPU ", gpu);
    MOE_RETURN_IF_ERROR(
        Check(cudaDeviceGetP2PAttribute(&native, cudaDevP2PAttrNativeAtomicSupported, ordinal, gpu),
              "asking for atomics"));
    atomics &= native != 0;
    if (place.process != ThisProcess()) continue;
    const cudaError_t error = cudaDeviceEnablePeerAccess(gpu, 0);
    const Status enabled = Check(error, "enabling peer access");
    if (!enabled.ok() && error != cudaErrorPeerAccessAlreadyEnabled) {
      return Unsupported(enabled.message());
    }
  }
  return atomics;
}

}  // namespace

StatusOr<Neighbours> Neighbours::Survey(const HeapRanks& ranks, int ordinal) {
  MOE_ASSIGN_OR_RETURN(const std::vector<Place> places,
                       GatherOrFail(ranks, "comparing GPUs", PlaceOn(ordinal)));
  MOE_ASSIGN_OR_RETURN(const std::vector<bool> atomics,
                       GatherOrFail(ranks, "reaching peer memory", Reach(places, ordinal)));
  const auto filler = Filler::Of(ordinal);
  MOE_RETURN_IF_ERROR(AllSucceed(ranks, "making a stream", filler.status()));
  Neighbours neighbours = {.ordinal = ordinal,
                           .filler = *filler,
                           .multiprocessors = std::numeric_limits<int>::max(),
                           .atomics = std::ranges::count(atomics, false) == 0};
  for (const Place& place : places) {
    const auto sharing = static_cast<int>(std::ranges::count(places, place.gpu, &Place::gpu));
    neighbours.in_process.push_back(place.process == ThisProcess());
    neighbours.ranks_per_gpu = std::max(neighbours.ranks_per_gpu, sharing);
    neighbours.multiprocessors =
        std::min(neighbours.multiprocessors, std::max(place.multiprocessors / sharing, 1));
  }
  return neighbours;
}

}  // namespace moe::cuda
