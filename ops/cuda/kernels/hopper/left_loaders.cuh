#pragma once

// How a stage's share of the left operand reaches shared memory. One thread calls Load, unless the
// loader gathers.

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

// By one thread of each block.
__device__ __forceinline__ void PrefetchFirstWeights(const Product& p) {
  if (p.early_bytes == 0) return;
  asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(
                   p.first_weights + blockIdx.x * p.early_bytes),
               "r"(p.early_bytes),
               "l"(static_cast<uint64_t>(cute::TMA::CacheHintSm90::EVICT_FIRST)));
}

struct ByTma {
  static constexpr bool kGathers = false;
};

// Weights [experts, columns, depth].
struct WeightRows : ByTma {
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
struct GateAndUpRows : ByTma {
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
struct WeightColumns : ByTma {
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
struct RowColumns : ByTma {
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

// The same, fetched from their tokens by a whole warpgroup, which calls Begin once a tile. Each
// warp copies 16 rows of a stage, four at a time.
class GatheredColumns {
 public:
  static constexpr auto kMajor = gmma::Major::MN;
  static constexpr bool kGathers = true;

  static cudaError_t Encode(Product& p, const Tensor& x) {
    p.x = x.as<bf16>();
    p.columns = x.dims[1];
    return cudaSuccess;
  }

  __device__ void Begin(const Product& p, const Tile& tile) { next_tokens_ = Token(p, tile, 0); }

  __device__ void Load(const Product& p, const Tile& tile, int k, char* target) {
    const int odd_step = k / kDepthStep % 2;
    if (odd_step == 0) {
      tokens_ = next_tokens_;
      next_tokens_ = Token(p, tile, k + 2 * kDepthStep);
    }
    const int vector = LaneIndex() % StageTile::kVectors;
    const StageTile block = StageTile{SharedAddress(target)}.From(16 * WarpIndex());
    const int column = tile.first_column + vector * kVector;
    const char* start = reinterpret_cast<const char*>(p.x + column);
    const uint32_t row_bytes = p.columns * sizeof(bf16);
#pragma unroll
    for (int pass = 0; pass < 4; ++pass) {
      const int row = 4 * pass + LaneIndex() / StageTile::kVectors;
      const int token = __shfl_sync(kAllLanes, tokens_, 16 * odd_step + row);
      const char* source = start + uint64_t{static_cast<uint32_t>(max(token, 0))} * row_bytes;
      CopyAsync(block.At(row, vector), source, token >= 0 && column < p.columns);
      CopyAsync(block.At(row, vector) + kBlockBytes, source + StageTile::kRowBytes,
                token >= 0 && column + kBlockColumns < p.columns);
    }
  }

 private:
  // Over its lanes, a warp's tokens for two steps from `k` on, or -1 past the expert's last row.
  static __device__ int Token(const Product& p, const Tile& tile, int k) {
    const int row = k + LaneIndex() / 16 * kDepthStep + 16 * WarpIndex() + LaneIndex() % 16;
    return row < tile.depth.count ? p.sources[tile.depth.first + row] : -1;
  }

  int tokens_ = 0;
  int next_tokens_ = 0;  // Asked for early, so that no copy waits for its address.
};

}  // namespace moe::cuda::hopper
