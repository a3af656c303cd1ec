#pragma once

// The products of a pass on the tensor cores of sm_80, by each warp alone.

#include "ops/cuda/kernels/attention/flash/bands.cuh"

namespace moe::cuda::flash {

// These products end before they return.
struct MmaCores {
  template <int N, int kHeadSize, int kTileRows, bool kInRegisters>
  static __device__ __forceinline__ void StartScores(
      Band<N>& scores, const OwnRows<kHeadSize, kTileRows, kInRegisters>& own, HeadTile<N> others) {
    scores = {};
#pragma unroll
    for (int k = 0; k < kHeadSize / 16; ++k) {
      const Fragment left = kInRegisters ? own.held.at[k] : own.tile.Load(k);
#pragma unroll
      for (int n = 0; n < N / 16; ++n) Add(scores, n, left, others.Panel(k / 4).AsRight(n, k % 4));
    }
  }

  template <int kHeadSize, int N>
  static __device__ __forceinline__ void StartMix(Band<kHeadSize>& sums,
                                                  const PackedBand<N>& weights, HeadTile<N> rows) {
#pragma unroll
    for (int k = 0; k < N / 16; ++k) {
#pragma unroll
      for (int n = 0; n < kHeadSize / 16; ++n) {
        Add(sums, n, weights.at[k], rows.Panel(n / 4).AsRightTransposed(k, n % 4));
      }
    }
  }

  static __device__ void FinishAll(auto&... /*results*/) {}
  static __device__ void FinishOlder(auto&... /*results*/) {}

  // To the 16 columns from 16 n on.
  template <int N>
  static __device__ __forceinline__ void Add(Band<N>& sums, int n, const Fragment& left,
                                             const Fragment& right) {
    auto* blocks = reinterpret_cast<float(*)[4]>(sums.at);
    Mma(blocks[2 * n], left, right, 0);
    Mma(blocks[2 * n + 1], left, right, 1);
  }
};

}  // namespace moe::cuda::flash
