#pragma once

// How a stage's share of the left operand reaches shared memory. One thread calls Load.

#include <cute/arch/copy_sm90_tma.hpp>

#include "ops/base/tensor.h"
#include "ops/cuda/kernels/hopper/product.cuh"
#include "ops/cuda/kernels/hopper/tensor_map.h"

namespace moe::cuda::hopper {

// An operand whose rows are what is summed over lies in blocks of 64 of them by 64 columns.
inline constexpr int kBlockColumns = 64;
inline constexpr int kBlockBytes = kDepthStep * StageTile::kRowBytes;

__device__ __forceinline__ uint64_t LeftHint(const Tile& tile) {
  using Hint = cute::TMA::CacheHintSm90;
  return static_cast<uint64_t>(tile.left_is_read_once ? Hint::EVICT_FIRST : Hint::EVICT_NORMAL);
}

// Weights [experts, columns, depth].
struct WeightRows {
  static constexpr auto kMajor = gmma::Major::K;

  static cudaError_t Encode(Product& p, const Tensor& weights) {
    const Dims& d = weights.dims;
    p.columns = d[1];
    return EncodeMap(p.left, weights.data,
                     {{d[2], 1, kDepthStep}, {d[1], d[2], kTileColumns}, {d[0], d.Count(1), 1}});
  }
  static __device__ void Load(const Product& p, const Tile& tile, int k, char* target,
                              uint64_t* barrier) {
    cute::SM90_TMA_LOAD_3D::copy(&p.left, barrier, LeftHint(tile), target, k, tile.first_column,
                                 tile.expert);
  }
};

// The same, taking eight gate rows, then their eight up rows, and so on, straight from the weights
// as they are stored. A thread's two rows of sums are then the gate and the up of one unit.
struct GateAndUpRows {
  static constexpr auto kMajor = gmma::Major::K;

  static cudaError_t Encode(Product& p, const Tensor& weights) {
    const Dims& d = weights.dims;
    const int64_t width = d[1] / 2;
    p.columns = d[1];
    return EncodeMap(p.left, weights.data,
                     {{d[2], 1, kDepthStep},
                      {8, d[2], 8},
                      {2, width * d[2], 2},
                      {width / 8, 8 * d[2], kTileColumns / 16},
                      {d[0], d.Count(1), 1}});
  }
  static __device__ void Load(const Product& p, const Tile& tile, int k, char* target,
                              uint64_t* barrier) {
    cute::SM90_TMA_LOAD_5D::copy(&p.left, barrier, LeftHint(tile), target, k, 0, 0,
                                 tile.first_column / 16, tile.expert);
  }
};

// Weights [experts, depth, columns].
struct WeightColumns {
  static constexpr auto kMajor = gmma::Major::MN;

  static cudaError_t Encode(Product& p, const Tensor& weights) {
    const Dims& d = weights.dims;
    p.columns = d[2];
    return EncodeMap(p.left, weights.data,
                     {{d[2], 1, kBlockColumns}, {d[1], d[2], kDepthStep}, {d[0], d.Count(1), 1}});
  }
  static __device__ void Load(const Product& p, const Tile& tile, int k, char* target,
                              uint64_t* barrier) {
    for (int block = 0; block < kTileColumns / kBlockColumns; ++block) {
      cute::SM90_TMA_LOAD_3D::copy(&p.left, barrier, LeftHint(tile), target + block * kBlockBytes,
                                   tile.first_column + block * kBlockColumns, k, tile.expert);
    }
  }
};

// Rows [all experts' rows, columns], with zeros for those past the expert's last.
struct RowColumns {
  static constexpr auto kMajor = gmma::Major::MN;

  static cudaError_t Encode(Product& p, const Tensor& rows) {
    p.columns = rows.dims[1];
    return EncodeRaggedMap(p.left, rows.data, rows.dims[0], {p.columns, p.columns, kBlockColumns},
                           kDepthStep);
  }
  static __device__ void Load(const Product& p, const Tile& tile, int k, char* target,
                              uint64_t* barrier) {
    const RaggedPlace at(tile.depth.first, tile.depth.count, k);
    for (int block = 0; block < kTileColumns / kBlockColumns; ++block) {
      cute::SM90_TMA_LOAD_4D::copy(&p.left, barrier, LeftHint(tile), target + block * kBlockBytes,
                                   tile.first_column + block * kBlockColumns, at.row, at.end,
                                   at.wrap);
    }
  }
};

}  // namespace moe::cuda::hopper
