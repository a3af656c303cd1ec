#pragma once

// How the warps of a block on Hopper hand its shared memory and its tensor cores to each other.

#include "ops/cuda/kernels/attention/flash/pass.cuh"
#include "ops/cuda/kernels/hopper/pipeline.cuh"

namespace moe::cuda::flash {

template <int kStages>
class Gates {
 public:
  __device__ void Initialise(int consumer_warps) {
    for (int stage = 0; stage < kStages; ++stage) {
      Barrier::init(&full_[stage], 1);
      Barrier::init(&empty_[stage], consumer_warps);
    }
  }

  // The producer's side. Copies of `bytes` in all must then report to the barrier that Open gives.
  __device__ void AwaitEmpty(Slot<kStages> slot) const {
    hopper::AwaitPhase(&empty_[slot.stage], slot.parity ^ 1);
  }
  __device__ uint64_t* Open(Slot<kStages> slot, int bytes) {
    Barrier::arrive_and_expect_tx(&full_[slot.stage], bytes);
    return &full_[slot.stage];
  }

  // The side of each consumer warp.
  __device__ void AwaitFull(Slot<kStages> slot) const {
    hopper::AwaitPhase(&full_[slot.stage], slot.parity);
  }
  __device__ void Release(Slot<kStages> slot) {
    if (LaneIndex() == 0) Barrier::arrive(&empty_[slot.stage]);
  }

 private:
  using Barrier = cutlass::arch::ClusterTransactionBarrier;

  uint64_t full_[kStages];
  uint64_t empty_[kStages];
};

template <typename Pass>
struct Feed : Tiles<Pass> {
  Gates<Pass::kTiling.own_stages> own_gates;
  Gates<Pass::kTiling.stages> gates[2];  // The two streamed operands are let go at different times.
  Item items[Pass::kTiling.own_stages];  // A negative head sends the consumers home.
};

// Warpgroups that start their products in rotation stay out of step, so that one's exponentials run
// under another's products.
template <Tiling kT>
class Turns {
 public:
  explicit __device__ Turns(int band) : mine_(1 + band), next_(1 + (band + 1) % kT.bands) {
    if (band == kT.bands - 1) Pass();
  }

  __device__ void Await() const {
    asm volatile("bar.sync %0, %1;" ::"r"(mine_), "n"(2 * kBandThreads) : "memory");
  }
  __device__ void Pass() const {
    asm volatile("bar.arrive %0, %1;" ::"r"(next_), "n"(2 * kBandThreads) : "memory");
  }

 private:
  int mine_;
  int next_;
};

}  // namespace moe::cuda::flash
