#pragma once

// The products of a pass on Hopper, by one warpgroup. They run while it goes on.

#include <tuple>

#include "ops/cuda/kernels/attention/flash/bands.cuh"
#include "ops/cuda/kernels/hopper/wgmma.cuh"

namespace moe::cuda::flash {

class WgmmaCores {
 public:
  // scores = own times others transposed
  template <int N, int kHeadSize, int kTileRows, bool kInRegisters>
  static __device__ __forceinline__ void StartScores(
      Band<N>& scores, const OwnRows<kHeadSize, kTileRows, kInRegisters>& own, HeadTile<N> others) {
    constexpr auto kEach = std::make_index_sequence<N / 2>();
    cute::warpgroup_arrive();
#pragma unroll
    for (int k = 0; k < kHeadSize / 16; ++k) {
      if constexpr (kInRegisters) {
        Issue<Major::K>(scores, own.held.at[k], Columns(others, k), k > 0, kEach);
      } else {
        hopper::Issue<hopper::Instruction<N, Major::K, Major::K>>(scores.at, Columns(own.tile, k),
                                                                  Columns(others, k), k > 0, kEach);
      }
    }
    cute::warpgroup_commit_batch();
  }

  // sums += weights times rows
  template <int kHeadSize, int N>
  static __device__ __forceinline__ void StartMix(Band<kHeadSize>& sums,
                                                  const PackedBand<N>& weights, HeadTile<N> rows) {
    sums.Pin();
    cute::warpgroup_arrive();
#pragma unroll
    for (int k = 0; k < N / 16; ++k) {
      Issue<Major::MN>(sums, weights.at[k], Describe(rows, 16 * k * SharedTile<64>::kRowBytes),
                       true, std::make_index_sequence<kHeadSize / 2>());
    }
    cute::warpgroup_commit_batch();
  }

  static __device__ __forceinline__ void FinishAll(auto&... results) {
    cute::warpgroup_wait<0>();
    (results.Pin(), ...);
  }
  static __device__ __forceinline__ void FinishOlder(auto&... results) {
    cute::warpgroup_wait<1>();
    (results.Pin(), ...);
  }

 private:
  using Major = hopper::gmma::Major;

  // As hopper::Describe, but for panels of any height, and from a byte of the tile on.
  template <int kRows>
  static __device__ uint64_t Describe(HeadTile<kRows> tile, uint32_t offset) {
    return uint64_t{1} << 62 | uint64_t{1024 >> 4} << 32 |
           ((tile.address >> 4) + ((tile.kPanelBytes >> 4 << 16) + (offset >> 4)));
  }
  // The 16 columns from 16 k on.
  template <int kRows>
  static __device__ uint64_t Columns(HeadTile<kRows> tile, int k) {
    return Describe(tile, k / 4 * tile.kPanelBytes + k % 4 * 32);
  }

  template <Major kRight, int N, size_t... kIndex>
  static __device__ __forceinline__ void Issue(Band<N>& sums, const Fragment& left, uint64_t right,
                                               bool accumulate, std::index_sequence<kIndex...>) {
    namespace gmma = hopper::gmma;
    using Mma =
        std::tuple_element_t<N / 64 - 1,
                             std::tuple<gmma::MMA_64x64x16_F32BF16BF16_RS<Major::K, kRight>,
                                        gmma::MMA_64x128x16_F32BF16BF16_RS<Major::K, kRight>,
                                        gmma::MMA_64x192x16_F32BF16BF16_RS<Major::K, kRight>,
                                        gmma::MMA_64x256x16_F32BF16BF16_RS<Major::K, kRight>>>;
    Mma::fma(left.at[0], left.at[1], left.at[2], left.at[3], right, sums.at[kIndex]...,
             static_cast<gmma::ScaleOut>(accumulate));
  }
};

}  // namespace moe::cuda::flash
