#pragma once

// The reader's side of a Gate.

#include "ops/cuda/kernels/reduce.cuh"
#include "ops/device/call.h"

namespace moe::cuda::hopper {

// A whole warp calls it. Returns the gate's word once that exceeds `expert`, whose rows the warp
// may then load.
__device__ __forceinline__ int AwaitExpert(const moe::Gate& gate, int expert) {
  const auto now = [] {
    int64_t time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
  };
  const int64_t end = now() + gate.patience_nanoseconds;
  while (true) {
    int arrived;
    asm volatile("ld.acquire.gpu.s32 %0, [%1];" : "=r"(arrived) : "l"(gate.word) : "memory");
    arrived = __reduce_min_sync(kAllLanes, arrived);
    if (arrived > expert) return arrived;
    if (now() > end) atomicMax(gate.word, moe::Gate::kForced);
    __nanosleep(500);
  }
}

}  // namespace moe::cuda::hopper
