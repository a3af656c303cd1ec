#pragma once

// A ring of shared-memory stages between the warps that load and the warps that multiply.

#include <cutlass/arch/barrier.h>

#include "ops/cuda/kernels/tiles.cuh"

namespace moe::cuda::hopper {

inline constexpr int kStages = 4;

struct StageBarriers {
  uint64_t full[kStages];
  uint64_t empty[kStages];
};

// Waits for the phase of this parity to end. It is for warps of the same cluster that wait for no
// peer, so the deadline of 2^35 cycles (some 20 s) is met only by a fault, and turns a hang into an
// error.
__device__ __forceinline__ void AwaitPhase(const uint64_t* barrier, uint32_t parity) {
  asm volatile(
      "{\n"
      ".reg .pred ready, late;\n"
      ".reg .u64 start, now;\n"
      "mbarrier.try_wait.parity.shared::cta.b64 ready, [%0], %1;\n"
      "@ready bra DONE;\n"
      "mov.u64 start, %%clock64;\n"
      "AGAIN:\n"
      "mbarrier.try_wait.parity.shared::cta.b64 ready, [%0], %1;\n"
      "@ready bra DONE;\n"
      "mov.u64 now, %%clock64;\n"
      "sub.u64 now, now, start;\n"
      "setp.gt.u64 late, now, 0x800000000;\n"
      "@!late bra AGAIN;\n"
      "trap;\n"
      "DONE:\n"
      "}" ::"r"(SharedAddress(barrier)),
      "r"(parity)
      : "memory");
}

// One side's place in the ring. With kCluster blocks, each loads into all, so a stage is empty only
// when the consumers of all have let it go.
template <int kCluster>
class Ring {
 public:
  using Barrier = cutlass::arch::ClusterTransactionBarrier;

  explicit __device__ Ring(StageBarriers& barriers) : barriers_(barriers) {}

  // By one thread, before the cluster synchronises.
  __device__ void Initialise(int producer_arrivals, int consumer_warps) const {
    for (int stage = 0; stage < kStages; ++stage) {
      Barrier::init(&barriers_.full[stage], producer_arrivals);
      Barrier::init(&barriers_.empty[stage], consumer_warps * kCluster);
    }
    cutlass::arch::fence_barrier_init();
  }

  __device__ int stage() const { return stage_; }
  __device__ uint64_t* full() const { return &barriers_.full[stage_]; }

  __device__ void AwaitEmpty() const { AwaitPhase(&barriers_.empty[stage_], parity_ ^ 1); }
  __device__ void AwaitFull() const { AwaitPhase(full(), parity_); }
  // Without the deadline, for a loader that may be waiting for a peer under a longer one.
  __device__ void AwaitFullPatiently() const { Barrier::wait(full(), parity_); }

  // By each consumer warp, when it has read `stage` for the last time.
  __device__ void Release(int stage) const {
    if constexpr (kCluster == 1) {
      if (LaneIndex() == 0) Barrier::arrive(&barriers_.empty[stage]);
    } else {
      Barrier::arrive(&barriers_.empty[stage], LaneIndex(), LaneIndex() < kCluster);
    }
  }

  __device__ void Advance() {
    if (++stage_ < kStages) return;
    stage_ = 0;
    parity_ ^= 1;
  }

 private:
  StageBarriers& barriers_;

  int stage_ = 0;
  uint32_t parity_ = 0;
};

}  // namespace moe::cuda::hopper
