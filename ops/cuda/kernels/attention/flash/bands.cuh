#pragma once

// The matrices of attention, in shared memory and in registers. Both kinds of tensor cores take
// them in the same layouts.

#include "ops/cuda/kernels/tiles.cuh"

namespace moe::cuda::flash {

inline constexpr int kBandThreads = 4 * kWarp;

// One head of kRows rows in shared memory, as panels of 64 columns.
template <int kRows>
struct HeadTile {
  static constexpr int kPanelBytes = kRows * SharedTile<64>::kRowBytes;

  uint32_t address;

  __device__ SharedTile<64> Panel(int index) const { return {address + index * kPanelBytes}; }
  __device__ HeadTile From(int row) const { return {Panel(0).From(row).address}; }

  // The warp's share of the 16 columns from 16 k on, in the first 64 rows.
  __device__ Fragment Load(int k) const { return Panel(k / 4).AsLeft(WarpIndex() % 4, k % 4); }
};

// 64 rows of N columns in the registers of four warps. Each has 16 rows, and at[4 j + i] is
// element i of their j-th 16 x 8 block (see SumRow and SumColumn).
template <int N>
struct Band {
  float at[N / 2];

  // Which of the thread's two rows holds element i, and its column less the thread's first.
  static constexpr __device__ int Half(int i) { return i / 2 % 2; }
  static constexpr __device__ int Column(int i) { return i / 4 * 8 + i % 2; }

  // Keeps the compiler from moving any use across this point.
  __device__ __forceinline__ void Pin() {
#pragma unroll
    for (float& value : at) asm volatile("" : "+f"(value) : : "memory");
  }
};

// The same in bf16, as the left operand of a product.
template <int N>
struct PackedBand {
  Fragment at[N / 16];

  __device__ __forceinline__ void Pack(const Band<N>& band) {
#pragma unroll
    for (int i = 0; i < N / 4; ++i) {
      at[i / 4].at[i % 4] = PackBf16(band.at[2 * i], band.at[2 * i + 1]);
      asm volatile("" : "+r"(at[i / 4].at[i % 4]) : : "memory");
    }
  }
  template <int kRows>
  __device__ __forceinline__ void Load(HeadTile<kRows> tile) {
#pragma unroll
    for (int k = 0; k < N / 16; ++k) at[k] = tile.Load(k);
  }
};

// A band's own rows of one head. With kInRegisters they are read once, which leaves the bandwidth
// of shared memory to the other operand and frees their place for the next tile.
template <int kHeadSize, int kTileRows, bool kInRegisters>
struct OwnRows {
  explicit __device__ __forceinline__ OwnRows(HeadTile<kTileRows> rows) : tile(rows) {
    if constexpr (kInRegisters) held.Load(rows);
  }

  HeadTile<kTileRows> tile;
  PackedBand<kHeadSize> held;
};

// Writes one of the thread's two rows, times `factor`, if it is `live`. The four lanes that share
// the row first trade pairs of columns, so that each writes 16 bytes.
template <int N>
__device__ __forceinline__ void StoreRow(bf16* target, bool live, const Band<N>& band, int half,
                                         float factor) {
#pragma unroll
  for (int column = 0; column < N; column += 32) {
    uint32_t pairs[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const float* pair = &band.at[column / 2 + 4 * j + 2 * half];
      pairs[j] = PackBf16(factor * pair[0], factor * pair[1]);
    }
#pragma unroll
    for (int bit = 1; bit < 4; bit *= 2) {
      const bool upper = (LaneIndex() & bit) != 0;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        if ((j & bit) != 0) continue;
        const uint32_t traded = __shfl_xor_sync(kAllLanes, upper ? pairs[j] : pairs[j + bit], bit);
        pairs[j] = upper ? traded : pairs[j];
        pairs[j + bit] = upper ? pairs[j + bit] : traded;
      }
    }
    if (live) {
      *reinterpret_cast<uint4*>(target + column + LaneIndex() % 4 * kVector) = {pairs[0], pairs[1],
                                                                                pairs[2], pairs[3]};
    }
  }
}

}  // namespace moe::cuda::flash
