#pragma once

// Deals turns to the clusters as they become free. With fixed turns, unequal tiles let the clusters
// drift apart: some end early, and tiles that share an operand no longer meet in L2.

#include <cute/arch/cluster_sm90.hpp>

#include "ops/cuda/kernels/hopper/pipeline.cuh"

namespace moe::cuda::hopper {

// A warp may be a ring's length and one tile behind the one that draws. They start as zeros.
struct DealtTurns {
  int at[2 * kStages];
};

// Every warp that walks the tiles has one. The cluster's first thread draws for them all.
template <int kCluster>
class Dealer {
 public:
  // `drawn` is zero at the launch.
  __device__ Dealer(int* drawn, DealtTurns& turns) : drawn_(drawn), turns_(turns) {}

  // A step before Take, which hides the way to L2 and back.
  __device__ void Draw() {
    if (Draws()) own_ = atomicAdd(drawn_, 1);
  }

  // A cluster's turns only rise, which tells a new one from what its slot held before.
  __device__ int Take() {
    volatile int* slot = &turns_.at[taken_++ % (2 * kStages)];
    if (Draws()) {
      const int turn = gridDim.x / kCluster + own_;
      *slot = turn;
      if (kCluster > 1) {
        asm volatile("st.relaxed.cluster.shared::cluster.s32 [%0], %1;" ::"r"(
                         cute::set_block_rank(SharedAddress(const_cast<int*>(slot)), 1)),
                     "r"(turn)
                     : "memory");
      }
    }
    __syncwarp();
    int turn;
    do turn = Uniform(*slot);
    while (turn <= last_);
    return last_ = turn;
  }

 private:
  static __device__ bool Draws() { return threadIdx.x == 0 && blockIdx.x % kCluster == 0; }

  int* drawn_;
  DealtTurns& turns_;
  unsigned taken_ = 0;
  int own_ = 0;
  int last_ = 0;
};

}  // namespace moe::cuda::hopper
