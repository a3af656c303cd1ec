#pragma once

// The warpgroup product 64 x N x 16 of two tiles in shared memory, for each N that is a multiple
// of 16.

#define CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED
#include <cute/arch/mma_sm90_gmma.hpp>
#include <utility>

#include "ops/cuda/kernels/tiles.cuh"

namespace moe::cuda::hopper {

namespace gmma = cute::SM90::GMMA;

inline constexpr int kWarpgroup = 4 * kWarp;
inline constexpr int kMaxN = 256;

// A thread's share of a 64 x N result. Warp w has rows 16 w to 16 w + 15, and sums[4 j + i] is
// element i of the j-th 16 x 8 block of them (see SumRow and SumColumn).
template <int N>
using Sums = float[N / 2];

template <int N, gmma::Major kLeft, gmma::Major kRight>
struct Instruction;
#define MOE_INSTRUCTION(N)                         \
  template <gmma::Major kLeft, gmma::Major kRight> \
  struct Instruction<N, kLeft, kRight> : gmma::MMA_64x##N##x16_F32BF16BF16_SS<kLeft, kRight> {}
MOE_INSTRUCTION(16);
MOE_INSTRUCTION(32);
MOE_INSTRUCTION(48);
MOE_INSTRUCTION(64);
MOE_INSTRUCTION(80);
MOE_INSTRUCTION(96);
MOE_INSTRUCTION(112);
MOE_INSTRUCTION(128);
MOE_INSTRUCTION(144);
MOE_INSTRUCTION(160);
MOE_INSTRUCTION(176);
MOE_INSTRUCTION(192);
MOE_INSTRUCTION(208);
MOE_INSTRUCTION(224);
MOE_INSTRUCTION(240);
MOE_INSTRUCTION(256);
#undef MOE_INSTRUCTION

// Names the depths from 16 k on of an operand that starts at a multiple of 1024 bytes and has the
// 128-byte swizzle. With Major::K a row holds 64 depths. With Major::MN a row is one depth, and
// each 64 lines are a block of 64 rows. Lengths count in 16 bytes.
template <gmma::Major kMajor>
__device__ __forceinline__ uint64_t Describe(SharedTile<64> tile, int k) {
  constexpr uint64_t kEightRows = 1024 >> 4;
  constexpr uint32_t kBlock = kMajor == gmma::Major::K ? 0 : 8 * kEightRows;
  constexpr uint32_t kStep = kMajor == gmma::Major::K ? 2 : 2 * kEightRows;
  return uint64_t{1} << 62 | kEightRows << 32 |
         ((kBlock << 16) + ((tile.address & 0x3FFFF) >> 4) + kStep * k);
}

template <typename Mma, size_t... kIndex>
__device__ __forceinline__ void Issue(float* sums, uint64_t left, uint64_t right, bool accumulate,
                                      std::index_sequence<kIndex...>) {
  Mma::fma(left, right, sums[kIndex]..., static_cast<gmma::ScaleOut>(accumulate));
}

// Starts sums (+)= left (64 lines) times right (N lines) over 64 depths, as one batch.
template <int N, gmma::Major kLeft, gmma::Major kRight>
__device__ __forceinline__ void StartProduct(Sums<N>& sums, SharedTile<64> left,
                                             SharedTile<64> right, bool accumulate) {
  cute::warpgroup_arrive();
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    Issue<Instruction<N, kLeft, kRight>>(sums, Describe<kLeft>(left, k), Describe<kRight>(right, k),
                                         accumulate || k > 0, std::make_index_sequence<N / 2>());
  }
  cute::warpgroup_commit_batch();
}

// Waits for all batches, and keeps the compiler from reading the sums any sooner.
template <int N>
__device__ __forceinline__ void FinishProducts(Sums<N>& sums) {
  cute::warpgroup_wait<0>();
#pragma unroll
  for (int i = 0; i < N / 2; ++i) cute::warpgroup_fence_operand(sums[i]);
}

// Calls function(std::integral_constant<int, N>) for the least N from kLow on that is at least
// `rows`.
template <int kLow, int kHigh = kMaxN, typename Function>
__device__ __forceinline__ void WithN(int rows, Function function) {
  if constexpr (kLow == kHigh) {
    function(std::integral_constant<int, kLow>());
  } else if (constexpr int kMiddle = (kLow + kHigh) / 32 * 16; rows <= kMiddle) {
    WithN<kLow, kMiddle>(rows, function);
  } else {
    WithN<kMiddle + 16, kHigh>(rows, function);
  }
}

}  // namespace moe::cuda::hopper
