#pragma once

// The order in which urgent rows travel. A row belongs to the wave of the first expert that needs
// it, so when a wave has come from all ranks, the experts up to its last have all theirs.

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
    const int each = CeilDiv(static_cast<int>(d.most_rows), int(gridDim.x));
    return d.urgency.scratch + blockIdx.x * d.signals.context.size * each;
  }

  int ends[kMaxWaves];  // In the list.

 private:
  // The link is idle meanwhile, so a thread has the ids of several rows in flight.
  template <typename Visit>
  static __device__ void ForEachRow(const Delivery& d, const int32_t* counts, Visit visit) {
    constexpr int kBatch = 4;
    const Urgency& urgency = d.urgency;
    const int size = d.signals.context.size;
    const int most = __reduce_max_sync(kAllLanes, LaneIndex() < size ? counts[LaneIndex()] : 0);
    const int places = size * CeilDiv(most, int(gridDim.x));
    for (int start = threadIdx.x; start < places; start += kBatch * blockDim.x) {
      int rows[kBatch];
      unsigned firsts[kBatch];  // An id of -1 is larger than any.
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int place = start + i * blockDim.x;
        const int within = place / size * gridDim.x + blockIdx.x;
        rows[i] = within < counts[place % size] ? place % size * d.most_rows + within : -1;
        firsts[i] = urgency.experts - 1;
      }
#pragma unroll 4
      for (int k = 0; k < urgency.top_k; ++k) {
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          const unsigned id = urgency.ids[int64_t{max(rows[i], 0)} * urgency.top_k + k];
          firsts[i] = min(firsts[i], id);
        }
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (rows[i] >= 0) visit(rows[i], firsts[i] * int(d.terms.waves) / urgency.experts);
      }
    }
  }
};

}  // namespace moe::cuda::peer
