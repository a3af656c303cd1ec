#pragma once

// The order in which urgent rows travel. A row belongs to the wave of the first expert that needs
// it, so when a wave has arrived from all ranks, the experts up to that wave's last have all theirs.

#include "ops/base/arithmetic.h"
#include "ops/cuda/kernels/reduce.cuh"
#include "ops/cuda/peer/launchers.h"

namespace moe::cuda::peer {

static_assert(kMaxWaves == kWarp, "a lane stands for a wave");
static_assert(kSendBlocks * tiles::kMaxRanks <= Urgency::kSpareWords);

__device__ __forceinline__ int ExpertsServedBy(const Delivery& d, int waves) {
  return CeilDiv(waves * d.urgency.experts, static_cast<int>(d.terms.waves));
}

// A block's rows, which are every gridDim.x-th for each peer, by wave. It lies in shared memory.
struct WaveOrder {
  // A counting sort by the whole block. `rows` has each peer's count.
  __device__ void Sort(const Delivery& d, const int32_t* rows) {
    if (threadIdx.x < kMaxWaves) ends[threadIdx.x] = 0;
    __syncthreads();
    ForEachRow(d, rows, [&](int /*row*/, int wave) { atomicAdd(&ends[wave], 1); });
    __syncthreads();
    if (threadIdx.x < kMaxWaves) {
      const int count = ends[threadIdx.x];
      ends[threadIdx.x] = WarpPrefixSum(count) - count;
    }
    __syncthreads();
    ForEachRow(d, rows, [&](int row, int wave) { List(d)[atomicAdd(&ends[wave], 1)] = row; });
  }

  // Rows are numbered through all blocks of the window.
  static __device__ int32_t* List(const Delivery& d) {
    return d.urgency.scratch + blockIdx.x * Places(d);
  }

  int ends[kMaxWaves];  // In the list.

 private:
  static __device__ int Places(const Delivery& d) {
    return d.signals.context.size * CeilDiv(static_cast<int>(d.most_rows), int(gridDim.x));
  }

  template <typename Visit>
  static __device__ void ForEachRow(const Delivery& d, const int32_t* rows, Visit visit) {
    const Urgency& urgency = d.urgency;
    const int size = d.signals.context.size;
    for (int place = threadIdx.x; place < Places(d); place += blockDim.x) {
      const int within = place / size * gridDim.x + blockIdx.x;
      if (within >= rows[place % size]) continue;
      const int row = place % size * d.most_rows + within;
      unsigned first = urgency.experts - 1;  // An id of -1 is larger.
#pragma unroll 8
      for (int k = 0; k < urgency.top_k; ++k)
        first = min(first, static_cast<unsigned>(urgency.ids[int64_t{row} * urgency.top_k + k]));
      visit(row, first * static_cast<int>(d.terms.waves) / urgency.experts);
    }
  }
};

}  // namespace moe::cuda::peer
