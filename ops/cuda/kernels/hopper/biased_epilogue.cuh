#pragma once

// The experts' bias, and a GLU other than the plain one. Each changes the sums in place behind a
// uniform branch, so that a layer with neither pays for neither, and needs no kernel of its own.

#include "ops/cuda/kernels/hopper/epilogues.cuh"

namespace moe::cuda::hopper {

// Plain or Swiglu, with Product::bias and Product::glu.
template <typename Result>
struct Biased : Result {};

template <typename Result>
class StoreBf16<Biased<Result>> : public StoreBf16<Result> {
 public:
  using StoreBf16<Result>::StoreBf16;

  // Of each four sums, two belong to one row of the weights and two to another.
  template <int N>
  __device__ __forceinline__ void Write(const Product& p, Sums<N>& sums, const Tile& tile) {
    if (p.bias != nullptr) {
      const float2 bias = BiasOf(p, tile);
#pragma unroll
      for (int i = 0; i < N / 2; ++i) sums[i] += i % 4 < 2 ? bias.x : bias.y;
    }
    if (kGated && !p.glu.plain()) {
#pragma unroll
      for (int i = 0; i < N / 2; ++i) sums[i] = i % 4 < 2 ? p.glu.Gate(sums[i]) : p.glu.Up(sums[i]);
    }
    StoreBf16<Result>::template Write<N>(p, sums, tile);
  }

 private:
  static constexpr bool kGated = std::is_same_v<Result, Swiglu>;

  // Those rows are eight apart, or the gate and the up of a unit.
  __device__ __forceinline__ float2 BiasOf(const Product& p, const Tile& tile) const {
    const int of_warp = tile.first_column + 64 * this->warpgroup_ + 16 * (WarpIndex() % 4);
    const int first = (kGated ? of_warp / 2 : of_warp) + SumRow(0);
    const int second = first + (kGated ? p.columns / 2 : 8);
    const float* bias = p.bias + int64_t{tile.expert} * p.columns;
    return {bias[min(first, p.columns - 1)], bias[min(second, p.columns - 1)]};
  }
};

}  // namespace moe::cuda::hopper
