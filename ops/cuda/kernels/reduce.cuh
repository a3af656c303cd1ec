#pragma once

// Reductions in a fixed order, which give every thread the result.

#include <cstdint>

namespace moe::cuda {

inline constexpr int kWarp = 32;
inline constexpr uint32_t kAllLanes = 0xFFFFFFFF;

__device__ __forceinline__ int LaneIndex() { return threadIdx.x % kWarp; }
__device__ __forceinline__ int WarpIndex() { return threadIdx.x / kWarp; }

// Tells the compiler that all lanes hold this value, so that it can live in a uniform register.
template <typename T>
__device__ __forceinline__ T Uniform(T value) {
  return __shfl_sync(kAllLanes, value, 0);
}

struct Sum {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};
struct Largest {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return max(a, b);
  }
};

// Over each aligned group of `lanes` lanes, a power of two.
template <typename Combine, typename T>
__device__ __forceinline__ T WarpReduce(T value, int lanes = kWarp) {
#pragma unroll
  for (int step = kWarp / 2; step > 0; step /= 2) {
    if (step < lanes) value = Combine()(value, __shfl_xor_sync(kAllLanes, value, step));
  }
  return value;
}

// The sum over this lane and those before it.
__device__ __forceinline__ int WarpPrefixSum(int value) {
#pragma unroll
  for (int step = 1; step < kWarp; step *= 2) {
    const int earlier = __shfl_up_sync(kAllLanes, value, step);
    if (LaneIndex() >= step) value += earlier;
  }
  return value;
}

// Over a block of whole warps. 0 must be neutral to `Combine`.
template <typename Combine, typename T>
__device__ __forceinline__ T BlockReduce(T value) {
  __shared__ T of_warp[kWarp];
  value = WarpReduce<Combine>(value);
  if (LaneIndex() == 0) of_warp[WarpIndex()] = value;
  __syncthreads();
  value = LaneIndex() < blockDim.x / kWarp ? of_warp[LaneIndex()] : T{};
  __syncthreads();
  return WarpReduce<Combine>(value);
}

}  // namespace moe::cuda
