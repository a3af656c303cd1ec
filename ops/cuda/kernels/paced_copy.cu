// A copy within the device that takes as long as it would over a link, on as few multiprocessors
// as a transport would use.

#include "ops/cuda/kernels/launch.cuh"

namespace moe::cuda {
namespace {

constexpr int kThreads = 1024;
constexpr int kLoads = 8;
constexpr int kParts = 3;

struct Parts {
  const char* sources[kParts];
  char* targets[kParts];
  int64_t bytes[kParts];
  double nanoseconds_a_byte;
};

__device__ uint64_t Nanoseconds() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__global__ void __launch_bounds__(kThreads) PacedCopyKernel(const __grid_constant__ Parts parts) {
  AwaitPreviousKernel();
  const uint64_t start = Nanoseconds();
  const int64_t round = int64_t{gridDim.x} * kLoads * kThreads;
  int64_t bytes_before = 0;
  for (int part = 0; part < kParts; ++part) {
    const auto* source = reinterpret_cast<const uint4*>(parts.sources[part]);
    auto* target = reinterpret_cast<uint4*>(parts.targets[part]);
    const int64_t vectors = parts.bytes[part] / sizeof(uint4);
    for (int64_t first = 0; first < vectors; first += round) {
      const int64_t mine = first + blockIdx.x * kLoads * kThreads + threadIdx.x;
      uint4 held[kLoads];
#pragma unroll
      for (int i = 0; i < kLoads; ++i)
        held[i] = __ldcs(source + min(mine + i * kThreads, vectors - 1));
      // Nothing lands before the link could have carried it.
      const int64_t carried = bytes_before + min(first + round, vectors) * sizeof(uint4);
      const auto due = static_cast<uint64_t>(carried * parts.nanoseconds_a_byte);
      while (Nanoseconds() - start < due) __nanosleep(200);
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        if (mine + i * kThreads < vectors) target[mine + i * kThreads] = held[i];
      }
    }
    const int64_t tail = vectors * sizeof(uint4) + threadIdx.x;
    if (blockIdx.x == 0 && tail < parts.bytes[part])
      parts.targets[part][tail] = parts.sources[part][tail];
    bytes_before += parts.bytes[part];
  }
}

}  // namespace

cudaError_t PacedCopy(const Queue& queue, const Call& call, int blocks, double seconds) {
  Parts parts{};
  int64_t total = 0;
  for (int part = 0; part < kParts; ++part) {
    parts.sources[part] = call.inputs[part].as<char>();
    parts.targets[part] = call.outputs[part].as<char>();
    total += parts.bytes[part] = call.inputs[part].bytes();
  }
  parts.nanoseconds_a_byte = 1e9 * seconds / total;
  // In pairs, as the grouped GEMM's blocks are, so that what is left over still pairs up.
  return Launch(PacedCopyKernel, {queue.stream, queue.chip, blocks}, {dim3(blocks), kThreads, 0, 2},
                parts);
}

}  // namespace moe::cuda
