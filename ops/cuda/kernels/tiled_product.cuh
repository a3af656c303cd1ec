#pragma once

// One square tile of a product of any types, in plain f32 arithmetic, by one block.

#include <cstdint>

namespace moe::cuda {

// Each of kSide x kSide threads sums kEach x kEach results.
inline constexpr int kSide = 16;
inline constexpr int kEach = 4;
inline constexpr int kTile = kSide * kEach;

// One side of the product: up to kTile lines, each as long as the product is deep. They are rows of
// a matrix, or with kColumns its columns.
template <typename T, bool kColumns>
struct Panel {
  const T* start;
  int64_t stride;  // Of the matrix's rows.
  int lines;       // Nothing is read past them.

  // From the line `first` on, of a matrix that has `lines` of them.
  static __device__ Panel Of(const T* matrix, int64_t stride, int first, int lines) {
    return {matrix + (kColumns ? first : first * stride), stride, lines - first};
  }

  // Sets tile[step][line] for kSide steps from `first` on, and to 0 beyond the edges. Neighbouring
  // threads read neighbouring elements.
  __device__ void Stage(int first, int depth, float (&tile)[kSide][kTile + 1]) const {
    for (int i = threadIdx.x; i < kSide * kTile; i += kSide * kSide) {
      const int step = kColumns ? i / kTile : i % kSide;
      const int line = kColumns ? i % kTile : i / kSide;
      const int k = first + step;
      const int64_t index = kColumns ? k * stride + line : line * stride + k;
      tile[step][line] = k < depth && line < lines ? static_cast<float>(start[index]) : 0;
    }
  }
};

// Calls store(i, j, sum) with the product of line i of `a` and line j of `b`, summed in order.
template <typename A, typename B, typename Store>
__device__ __forceinline__ void MultiplyPanels(const A& a, const B& b, int depth, Store store) {
  __shared__ float a_tile[kSide][kTile + 1];
  __shared__ float b_tile[kSide][kTile + 1];
  const int across = threadIdx.x % kSide;
  const int down = threadIdx.x / kSide;

  float sums[kEach][kEach] = {};
  for (int first = 0; first < depth; first += kSide) {
    a.Stage(first, depth, a_tile);
    b.Stage(first, depth, b_tile);
    __syncthreads();
#pragma unroll
    for (int step = 0; step < kSide; ++step) {
#pragma unroll
      for (int n = 0; n < kEach * kEach; ++n) {
        sums[n / kEach][n % kEach] +=
            a_tile[step][down + n / kEach * kSide] * b_tile[step][across + n % kEach * kSide];
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int n = 0; n < kEach * kEach; ++n) {
    const int i = down + n / kEach * kSide;
    const int j = across + n % kEach * kSide;
    if (i < a.lines && j < b.lines) store(i, j, sums[n / kEach][n % kEach]);
  }
}

}  // namespace moe::cuda
