#pragma once

#include "ops/cuda/kernels/tiles.cuh"

namespace moe::cuda {

// One warp's attention for 16 * kDown queries, taking kKeys keys at a time and never holding more
// scores than that. A lane holds the rows SumRow(0) and SumRow(2) of each 16.
template <int kDown, int kKeys, int kHeadSize>
class OnlineSoftmax {
 public:
  using Tile = SharedTile<kHeadSize>;

  explicit __device__ OnlineSoftmax(float scale) : scale_(scale * 1.44269504F) {
#pragma unroll
    for (int i = 0; i < 2 * kDown; ++i) largest_[i] = kNothing;
  }

  __device__ __forceinline__ void Score(Tile queries, Tile keys) {
    ForEachScore([](float& score, int, int, int) { score = 0; });
    MultiplyTiles(scores_, queries, keys);
  }

  // Keeps the scores for which visible(query, key) holds.
  template <typename Visible>
  __device__ __forceinline__ void Mask(Visible visible) {
    ForEachScore([&](float& score, int, int query, int key) {
      score = visible(query, key) ? score : -INFINITY;
    });
  }

  // Turns the scores into weights, and brings what has been mixed so far to the new maximum.
  __device__ __forceinline__ void Weigh() {
    float block_largest[2 * kDown];
#pragma unroll
    for (int held = 0; held < 2 * kDown; ++held) block_largest[held] = kNothing;
    ForEachScore([&](float& score, int held, int, int) {
      block_largest[held] = fmaxf(block_largest[held], score);
    });
#pragma unroll
    for (int held = 0; held < 2 * kDown; ++held) {
      const float largest =
          fmaxf(largest_[held], WarpReduce<Largest>(block_largest[held], 4) * scale_);
      const float decay = Exp2(largest_[held] - largest);
      largest_[held] = largest;
      total_[held] *= decay;
#pragma unroll
      for (int i = 0; i < kHeadSize / 4; ++i)
        mixed_[held / 2][i / 2][held % 2 * 2 + i % 2] *= decay;
    }
    ForEachScore([&](float& score, int held, int, int) {
      score = Exp2(fmaf(score, scale_, -largest_[held]));
      total_[held] += score;
    });
  }

  // The layout of two results side by side is that of an operand, so the weights stay in registers.
  __device__ __forceinline__ void Mix(Tile values) {
#pragma unroll
    for (int k = 0; k < kKeys / 16; ++k) {
      Fragment weights[kDown];
#pragma unroll
      for (int i = 0; i < 4 * kDown; ++i) {
        const float* pair = &scores_[i / 4][2 * k + i % 4 / 2][i % 2 * 2];
        weights[i / 4].at[i % 4] = PackBf16(pair[0], pair[1]);
      }
#pragma unroll
      for (int n = 0; n < kHeadSize / 8; n += 2) {
        const Fragment block = values.AsRightTransposed(k, n / 2);
#pragma unroll
        for (int m = 0; m < kDown; ++m) {
          Mma(mixed_[m][n], weights[m], block, 0);
          Mma(mixed_[m][n + 1], weights[m], block, 1);
        }
      }
    }
  }

  // Calls emit(query, column, two results, log2 of the sum of the query's exponentials). A query
  // that saw no key gets zeros and -infinity.
  template <typename Emit>
  __device__ __forceinline__ void Finish(Emit emit) const {
#pragma unroll
    for (int held = 0; held < 2 * kDown; ++held) {
      const float total = WarpReduce<Sum>(total_[held], 4);
      const float factor = total == 0 ? 0 : 1 / total;
      const float log_total = largest_[held] + __log2f(total);
#pragma unroll
      for (int n = 0; n < kHeadSize / 8; ++n) {
        const float* pair = &mixed_[held / 2][n][held % 2 * 2];
        emit(held / 2 * 16 + SumRow(held % 2 * 2), 8 * n + SumColumn(0),
             float2{pair[0] * factor, pair[1] * factor}, log_total);
      }
    }
  }

  // For a kernel that has other products than Score and Mix.
  __device__ auto& scores() { return scores_; }
  __device__ auto& mixed() { return mixed_; }

 private:
  // Finite, so that a block without a visible key subtracts no infinity from infinity.
  static constexpr float kNothing = -1e30F;

  static __device__ __forceinline__ float Exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
  }

  // Calls visit(score, which of the lane's rows, query, key).
  template <typename Visit>
  __device__ __forceinline__ void ForEachScore(Visit visit) {
#pragma unroll
    for (int m = 0; m < kDown; ++m) {
#pragma unroll
      for (int n = 0; n < kKeys / 8; ++n) {
#pragma unroll
        for (int i = 0; i < 4; ++i)
          visit(scores_[m][n][i], 2 * m + i / 2, 16 * m + SumRow(i), 8 * n + SumColumn(i));
      }
    }
  }

  float scale_;  // To base-2 exponents.
  float scores_[kDown][kKeys / 8][4];
  float mixed_[kDown][kHeadSize / 8][4] = {};
  float largest_[2 * kDown];
  float total_[2 * kDown] = {};
};

}  // namespace moe::cuda
