#pragma once

// One step of a warpgroup's product. The tensor cores keep too few bits of an FP8 sum, and the
// scales change with every step, so each half of the columns is multiplied from zero and then
// promoted: scaled, and added to the sums in f32.

#include "ops/base/dtype.h"
#include "ops/cuda/kernels/hopper/fp8/product.cuh"

namespace moe::cuda::hopper::fp8 {

using HalfProduct = Sums<kHalfColumns>;

// The left operand is in kFormat, and the right in E4M3.
template <DType kFormat>
__device__ __forceinline__ void StartHalf(HalfProduct& product, StageTile left, StageTile right) {
  using Mma = std::conditional_t<kFormat == DType::kE4M3, gmma::MMA_64x128x32_F32E4M3E4M3_SS_TN<>,
                                 gmma::MMA_64x128x32_F32E5M2E4M3_SS_TN<>>;
  cute::warpgroup_arrive();
#pragma unroll
  for (int k = 0; k < kScaleBlock / 32; ++k) {
    Issue<Mma>(product, Describe<gmma::Major::K>(left, k), Describe<gmma::Major::K>(right, k),
               k > 0, std::make_index_sequence<kHalfSums>());
  }
  cute::warpgroup_commit_batch();
}

// The factors of a thread's sums in one step. `row` is the upper of its two.
template <typename Scales>
class Factors;

template <>
class Factors<HalfScales> {
 public:
  static constexpr bool kReadsLate = false;

  __device__ Factors(const HalfScales& scales, int row) {
    const float2 right = *reinterpret_cast<const float2*>(scales.right);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float left = scales.left[row + 8 * i];
      factors_[0][i] = left * right.x;
      factors_[1][i] = left * right.y;
    }
  }

  __device__ void Prepare(int /*half*/) const {}
  __device__ float Of(int half, int i) const { return factors_[half][i / 2 % 2]; }

 private:
  float factors_[kHalves][2];
};

template <>
class Factors<ColumnScales> {
 public:
  static constexpr bool kReadsLate = true;  // From the stage, until the last promotion.

  __device__ Factors(const ColumnScales& scales, int row)
      : left_{scales.left[row], scales.left[row + 8]},
        right_(reinterpret_cast<const float4*>(scales.right + ScalePlace(SumColumn(0)))) {}

  // Reads as many as there are registers for, while the half's product is under way.
  __device__ void Prepare(int half) {
#pragma unroll
    for (int group = 0; group < kPrepared; ++group) prepared_[group] = Group(half, group);
  }

  __device__ float Of(int half, int i) const {
    const float4 four = i / 8 < kPrepared ? prepared_[i / 8] : Group(half, i / 8);
    const float right[] = {four.x, four.y, four.z, four.w};
    return left_[i / 2 % 2] * right[i / 4 % 2 * 2 + i % 2];
  }

 private:
  static constexpr int kPrepared = 3;

  // This thread's scales among 16 columns.
  __device__ float4 Group(int half, int group) const {
    return right_[(half * kHalfColumns + group * 16) / 4];
  }

  float left_[2];
  const float4* right_;
  float4 prepared_[kPrepared];
};

template <bool kFirstStep, typename Scales>
__device__ __forceinline__ void Promote(TileSums& sums, const HalfProduct& product, int half,
                                        const Factors<Scales>& factors) {
#pragma unroll
  for (int i = 0; i < kHalfSums; ++i) {
    float& sum = sums[half * kHalfSums + i];
    sum =
        kFirstStep ? product[i] * factors.Of(half, i) : fmaf(product[i], factors.Of(half, i), sum);
  }
  // The next product overwrites this one, so none of the work may move past its start.
#pragma unroll
  for (int i = 0; i < kHalfSums; ++i) cute::warpgroup_fence_operand(sums[half * kHalfSums + i]);
}

}  // namespace moe::cuda::hopper::fp8
