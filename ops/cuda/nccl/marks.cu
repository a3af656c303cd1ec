#include "ops/cuda/nccl/marks.h"

namespace moe::cuda {
namespace {

constexpr int kLanes = 32;

// The count is kept on the device, since a kernel's argument would freeze in a graph.
__device__ void Count(const Marks& marks) {
  *static_cast<volatile uint64_t*>(&marks.logbook->marks) = ++marks.tally->marks;
}

__global__ void BeginKernel(Marks marks, Stamp stamp) {
  marks.stamps[marks.rank] = stamp;
  marks.logbook->current = stamp;
  __threadfence_system();
  Count(marks);
}

__device__ bool Differ(const Stamp& a, const Stamp& b) {
  uint64_t difference = 0;
  for (int word = 0; word < Stamp::kWords; ++word) difference |= a.words[word] ^ b.words[word];
  return difference != 0;
}

__global__ void EndKernel(Marks marks) {
  const Stamp& ours = marks.stamps[marks.rank];
  int peer = static_cast<int>(threadIdx.x);
  while (peer < marks.ranks && !Differ(ours, marks.stamps[peer])) peer += kLanes;
  const int dissenter = __reduce_min_sync(0xffffffffU, peer);
  if (threadIdx.x != 0) return;

  if (dissenter < marks.ranks && marks.tally->dissented == 0) {
    marks.tally->dissented = 1;
    marks.logbook->ours = ours;
    marks.logbook->theirs = marks.stamps[dissenter];
    __threadfence_system();
    *static_cast<volatile uint64_t*>(&marks.logbook->dissenter) = dissenter + 1;
  }
  Count(marks);
}

}  // namespace

cudaError_t MarkBegin(cudaStream_t stream, const Marks& marks, const Stamp& stamp) {
  void* arguments[] = {const_cast<Marks*>(&marks), const_cast<Stamp*>(&stamp)};
  return cudaLaunchKernel(BeginKernel, 1, 1, arguments, 0, stream);
}

cudaError_t MarkEnd(cudaStream_t stream, const Marks& marks) {
  void* arguments[] = {const_cast<Marks*>(&marks)};
  return cudaLaunchKernel(EndKernel, 1, kLanes, arguments, 0, stream);
}

}  // namespace moe::cuda
