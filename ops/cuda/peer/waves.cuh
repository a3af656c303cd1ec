#pragma once

// The order in which urgent rows travel. A row belongs to the wave of the first expert that needs
// it, so when a wave has come from all ranks, the experts up to its last have all theirs.

#include "ops/base/arithmetic.h"
#include "ops/cuda/kernels/reduce.cuh"
#include "ops/cuda/peer/launchers.h"

namespace moe::cuda::peer {

static_assert(kMaxWaves == kWarp, "a lane stands for a wave");
static_assert(2 * kSendBlocks * tiles::kMaxRanks <= Urgency::kSpareWords);

__device__ __forceinline__ int ExpertsServedBy(const Delivery& d, int waves) {
  return CeilDiv(waves * d.urgency.experts, static_cast<int>(d.terms.waves));
}

// A block's rows, which are every gridDim.x-th for each peer, by wave. It lies in shared memory.
struct WaveOrder {
  // Notes the token of each. For all warps but the first, which is inviting the peers meanwhile.
  static __device__ void FindTokens(const Delivery& d) {
    constexpr int kBatch = 8;
    const int slots = d.urgency.tokens.Live() * d.urgency.top_k;
    const int threads = blockDim.x - kWarp;
    const unsigned capacity = d.most_rows;
    for (int start = threadIdx.x - kWarp; start < slots; start += kBatch * threads) {
      int rows[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i)
        rows[i] = start + i * threads < slots ? d.urgency.slots[start + i * threads] : -1;
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (rows[i] >= 0 && rows[i] % capacity % gridDim.x == blockIdx.x)
          d.urgency.scratch[rows[i]] = start + i * threads;
      }
    }
  }
  static __device__ int TokenOf(const Delivery& d, int row) {
    return d.urgency.scratch[row] / d.urgency.top_k;
  }

  // A counting sort by the whole block. `counts` has each peer's.
  __device__ void Sort(const Delivery& d, const int32_t* counts) {
    const int size = d.signals.context.size;
    const int most = __reduce_max_sync(kAllLanes, LaneIndex() < size ? counts[LaneIndex()] : 0);
    const int places = size * CeilDiv(most, int(gridDim.x));
    const auto row_at = [&](int place) {
      const int within = place / size * gridDim.x + blockIdx.x;
      return place < places && within < counts[place % size]
                 ? place % size * int(d.most_rows) + within
                 : -1;
    };
    int32_t* const waves = List(d) + ListWords(d);
    if (threadIdx.x < kMaxWaves) ends[threadIdx.x] = 0;
    __syncthreads();
    // The link is idle meanwhile, so a thread has the ids of several rows in flight.
    constexpr int kBatch = 4;
    for (int start = threadIdx.x; start < places; start += kBatch * blockDim.x) {
      int rows[kBatch];
      unsigned firsts[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) rows[i] = row_at(start + i * blockDim.x);
      FirstExperts(d.urgency, rows, firsts);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (rows[i] < 0) continue;
        const int wave = firsts[i] * int(d.terms.waves) / d.urgency.experts;
        atomicAdd(&ends[waves[start + i * blockDim.x] = wave], 1);
      }
    }
    __syncthreads();
    if (threadIdx.x < kMaxWaves) {
      const int count = ends[threadIdx.x];
      ends[threadIdx.x] = WarpPrefixSum(count) - count;
    }
    __syncthreads();
#pragma unroll 2
    for (int place = threadIdx.x; place < places; place += blockDim.x) {
      if (const int row = row_at(place); row >= 0) List(d)[atomicAdd(&ends[waves[place]], 1)] = row;
    }
  }

  // Rows are numbered through all blocks of the window. The scratch words hold a slot for each, and
  // then for each block of threads its list and the waves of its rows.
  static __device__ int32_t* List(const Delivery& d) {
    return d.urgency.scratch + d.signals.context.size * d.most_rows + 2 * blockIdx.x * ListWords(d);
  }

  int ends[kMaxWaves];  // In the list.

 private:
  static __device__ int ListWords(const Delivery& d) {
    return d.signals.context.size * CeilDiv(static_cast<int>(d.most_rows), int(gridDim.x));
  }

  // Each lane reads a line of its own, so wider loads are that much quicker. As unsigned, an id of
  // -1 is larger than any.
  template <int kRows>
  static __device__ void FirstExperts(const Urgency& urgency, const int (&rows)[kRows],
                                      unsigned (&firsts)[kRows]) {
    const bool wide = urgency.top_k % 4 == 0;
#pragma unroll
    for (unsigned& first : firsts) first = urgency.experts - 1;
#pragma unroll 2
    for (int k = 0; k < urgency.top_k; k += wide ? 4 : 1) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const int32_t* ids = urgency.ids + int64_t{max(rows[i], 0)} * urgency.top_k + k;
        const uint4 four =
            wide ? *reinterpret_cast<const uint4*>(ids) : make_uint4(*ids, ~0U, ~0U, ~0U);
        firsts[i] = min(min(firsts[i], four.x), min(four.y, min(four.z, four.w)));
      }
    }
  }
};

}  // namespace moe::cuda::peer
