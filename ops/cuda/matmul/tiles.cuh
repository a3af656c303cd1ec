#pragma once

// What the kernels share that take any sizes: the walk over the tiles, and elements of any type.

#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "ops/cuda/kernels/elements.cuh"
#include "ops/cuda/matmul/launchers.h"

namespace moe::cuda {

__device__ __forceinline__ float ReadAny(const void* data, DType dtype, int64_t index) {
  if (dtype == DType::kF32) return static_cast<const float*>(data)[index];
  if (dtype == DType::kBF16) return static_cast<const bf16*>(data)[index];
  if (dtype == DType::kF16) return static_cast<const __half*>(data)[index];
  if (dtype == DType::kE4M3) return float{static_cast<const __nv_fp8_e4m3*>(data)[index]};
  return float{static_cast<const __nv_fp8_e5m2*>(data)[index]};
}

// A square of one group's result.
struct ResultTile {
  matmul::Factor a;
  matmul::Factor b;
  int first_row, first_column;
  int rows, columns, depth;  // The first two reach to the group's edges.
  int64_t start;             // In D.
  int64_t stride;
  float alpha, beta;

  // `row` and `column` count within the tile.
  __device__ void Write(const MatmulOperands& op, int row, int column, float sum) const {
    const int64_t at = start + row * stride + column;
    const float value = alpha * sum + (beta == 0 ? 0 : beta * ReadAny(op.c, op.c_type, at));
    if (op.d_type == DType::kF32) {
      static_cast<float*>(op.d)[at] = value;
    } else if (op.d_type == DType::kBF16) {
      static_cast<bf16*>(op.d)[at] = value;
    } else {
      static_cast<__half*>(op.d)[at] = value;
    }
  }
};

// Calls body(tile) for this block's share of the tiles, which PlaceGroups has counted.
template <int kTileSide, typename Body>
__device__ __forceinline__ void ForEachTile(const MatmulOperands& op, Body body) {
  const PlacedGroups& placed = op.placed;
  int index = 0;
  for (int64_t tile = blockIdx.x; tile < placed.first_tiles[placed.count]; tile += gridDim.x) {
    for (int after = placed.count; after - index > 1;) {
      const int middle = (index + after) / 2;
      (placed.first_tiles[middle] <= tile ? index : after) = middle;
    }
    const matmul::Group g = placed.groups[index];
    const int64_t across = CeilDiv(g.n, kTileSide);
    const int row = (tile - placed.first_tiles[index]) / across * kTileSide;
    const int column = (tile - placed.first_tiles[index]) % across * kTileSide;
    const auto factor = [&](const float* all) { return all == nullptr ? 1 : all[index]; };
    body(ResultTile{op.a.AsA(g), op.b.AsB(g), row, column, static_cast<int>(g.m - row),
                    static_cast<int>(g.n - column), static_cast<int>(g.k),
                    g.start.d + row * g.n + column, g.n, factor(op.alpha),
                    op.c == nullptr ? 0 : factor(op.beta)});
  }
}

}  // namespace moe::cuda
