#pragma once

// Products for so few tokens that all that counts is reading each weight once, at full speed.
//
// A block takes an item of eight rows of weights at a time, and a thread a vector of each with the
// one vector of a token that meets them. So all nine loads are in flight together, and it matters
// little whether the token is in L1. Half of each multiprocessor is left to the next kernel, which
// starts early.

#include <algorithm>

#include "ops/cuda/kernels/elements.cuh"
#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/kernels/reduce.cuh"

namespace moe::cuda::streaming {

inline constexpr int kItemRows = 8;
inline constexpr int kMaxThreads = 256;
inline constexpr int kThreadsAMultiprocessor = 512;

// The threads cover rows of `vectors` in as few passes as they can, and evenly.
inline Shape ShapeFor(const Queue& queue, int64_t items, int vectors, int shared_bytes = 0) {
  const int threads = RoundUp(CeilDiv(vectors, CeilDiv(vectors, kMaxThreads)), kWarp);
  const int blocks = kThreadsAMultiprocessor / threads * queue.multiprocessors();
  return {dim3(std::min<int64_t>(items, blocks)), threads, shared_bytes};
}

// Zeros unless `wanted`. What it reads is the first to leave the caches. Given a branch instead,
// the compiler would work out each address anew.
__device__ __forceinline__ uint4 LoadOnceIf(bool wanted, const uint4* source) {
  uint4 bits{};
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.cs.v4.u32 {%0, %1, %2, %3}, [%4]; }"
      : "+r"(bits.x), "+r"(bits.y), "+r"(bits.z), "+r"(bits.w)
      : "l"(source), "r"(int{wanted}));
  return bits;
}

// Gives each quad of lanes the warp's sum of one of the eight. Each step halves what a lane holds.
__device__ __forceinline__ float SumByQuads(Floats<kItemRows> sums) {
#pragma unroll
  for (int held = kItemRows / 2; held > 0; held /= 2) {
    const bool upper = (LaneIndex() & 4 * held) != 0;
#pragma unroll
    for (int i = 0; i < held; ++i) {
      const float given = upper ? sums.at[i] : sums.at[held + i];
      const float kept = upper ? sums.at[held + i] : sums.at[i];
      sums.at[i] = kept + __shfl_xor_sync(kAllLanes, given, 4 * held);
    }
  }
  return WarpReduce<Sum>(sums.at[0], 4);
}

// A block's way through its items. `Work` has:
//   items(), vectors           how many there are, and the length of their rows
//   Weights(item, index)       a function from a row of the item to its vector `index`
//   Token(item, token, index)  that vector of one of the item's kTokens tokens
//   Store(item, sum)           for the first warp, whose lane 8 * token + row has that sum
template <typename Work, int kTokens = 1>
class Stream {
 public:
  static_assert(kTokens * kItemRows <= kWarp);

  explicit __device__ Stream(const Work& work) : work_(work) {}

  // Starts the next loads, so that other work can hide the wait for them.
  __device__ __forceinline__ void Start() {
    if (item_ >= work_.items()) return;
    const int index = first_ + threadIdx.x;
    const auto of_row = work_.Weights(item_, min(index, work_.vectors - 1));
#pragma unroll
    for (int row = 0; row < kItemRows; ++row) {
      weights_[row] = LoadOnceIf(index < work_.vectors, of_row(row));
    }
  }

  __device__ __forceinline__ void Finish() {
    Floats<kItemRows> sums[kTokens] = {};
    for (int turn = 0; item_ < work_.items();) {
      const int item = item_;
      const bool ends = first_ + blockDim.x >= work_.vectors;
      Multiply(sums);
      first_ = ends ? 0 : first_ + blockDim.x;
      if (ends) item_ += gridDim.x;
      Start();
      if (ends) Reduce(item, sums, turn ^= 1);
    }
  }

 private:
  __device__ __forceinline__ void Multiply(Floats<kItemRows> (&sums)[kTokens]) const {
    const int index = first_ + threadIdx.x;
    uint4 tokens[kTokens];
#pragma unroll
    for (int token = 0; token < kTokens; ++token) {
      tokens[token] = index < work_.vectors ? work_.Token(item_, token, index) : uint4{};
    }
#pragma unroll
    for (int row = 0; row < kItemRows; ++row) {
#pragma unroll
      for (int token = 0; token < kTokens; ++token) {
        sums[token].at[row] =
            Dot(Unpack(weights_[row]), Unpack(tokens[token]), sums[token].at[row]);
      }
    }
  }

  // Items use two buffers in turn, so that one barrier is enough.
  __device__ __forceinline__ void Reduce(int item, Floats<kItemRows> (&sums)[kTokens],
                                         int turn) const {
    __shared__ float of_warp[2][kMaxThreads / kWarp][kTokens * kItemRows];
#pragma unroll
    for (int token = 0; token < kTokens; ++token) {
      const float sum = SumByQuads(sums[token]);
      if (LaneIndex() % 4 == 0)
        of_warp[turn][WarpIndex()][token * kItemRows + LaneIndex() / 4] = sum;
      sums[token] = {};
    }
    __syncthreads();
    if (WarpIndex() != 0) return;
    float sum = 0;
#pragma unroll
    for (int warp = 0; warp < kMaxThreads / kWarp; ++warp) {
      if (warp * kWarp < blockDim.x)
        sum += of_warp[turn][warp][LaneIndex() % (kTokens * kItemRows)];
    }
    work_.Store(item, sum);
  }

  const Work& work_;
  int item_ = blockIdx.x;
  int first_ = 0;  // The vector of the block's first thread.
  uint4 weights_[kItemRows];
};

}  // namespace moe::cuda::streaming
