#pragma once

// How a stage's share of the right operand reaches shared memory. Begin is called once a tile. Load
// is called once a stage: by one thread, or by a whole warpgroup if it gathers. The blocks of a
// cluster work on the same rows: each fetches a share and sends it to all, which cuts the traffic
// from L2 by a third.

#include <cute/arch/cluster_sm90.hpp>

#include "ops/cuda/kernels/hopper/left_loaders.cuh"
#include "ops/cuda/kernels/hopper/pipeline.cuh"

namespace moe::cuda::hopper {

inline constexpr auto kNormalHint = static_cast<uint64_t>(cute::TMA::CacheHintSm90::EVICT_NORMAL);

// Rows that already lie in the experts' order, by TMA.
template <int kClusterSize>
class OrderedRows : public ByTma {
 public:
  static constexpr auto kMajor = gmma::Major::K;
  static constexpr int kCluster = kClusterSize;

  static cudaError_t Encode(Product& p, const Tensor& x) {
    p.depth = x.dims[1];
    return EncodeMap(p.right, x.data, {{p.depth, 1, kDepthStep}, {x.dims[0], p.depth, kBoxRows}});
  }

  __device__ void Begin(const Product& /*p*/, const Tile& /*tile*/) {}
  static __device__ int AnnouncedBytes(const Tile& tile) {
    return RoundUp(tile.rows.count, kBoxRows) * StageTile::kRowBytes;
  }

  __device__ void Load(const Product& p, const Tile& tile, int k, char* target,
                       uint64_t* barrier) const {
    for (int row = blockIdx.x % kCluster * kBoxRows; row < tile.rows.count;
         row += kCluster * kBoxRows) {
      char* box = target + row * StageTile::kRowBytes;
      if constexpr (kCluster == 1) {
        cute::SM90_TMA_LOAD_2D::copy(&p.right, barrier, kNormalHint, box, k, tile.rows.first + row);
      } else {
        cute::SM90_TMA_LOAD_MULTICAST_2D::copy(&p.right, barrier, (1 << kCluster) - 1, kNormalHint,
                                               box, k, tile.rows.first + row);
      }
    }
  }

 private:
  static constexpr int kBoxRows = 32;
};

// The columns of such rows, with zeros for the rows past the expert's last.
class OrderedColumns : public ByTma {
 public:
  static constexpr auto kMajor = gmma::Major::MN;
  static constexpr int kCluster = 2;

  static cudaError_t Encode(Product& p, const Tensor& rows) {
    p.rows = rows.dims[1];
    return EncodeRaggedMap(p.right, rows.data, rows.dims[0], {p.rows, p.rows, kBlockColumns},
                           kDepthStep);
  }

  __device__ void Begin(const Product& /*p*/, const Tile& /*tile*/) {}
  static __device__ int AnnouncedBytes(const Tile& /*tile*/) {
    return kMaxN * StageTile::kRowBytes;
  }

  __device__ void Load(const Product& p, const Tile& tile, int k, char* target,
                       uint64_t* barrier) const {
    const RaggedPlace at(tile.depth.first, tile.depth.count, k);
    for (int block = blockIdx.x % kCluster; block < kMaxN / kBlockColumns; block += kCluster) {
      cute::SM90_TMA_LOAD_MULTICAST_4D::copy(
          &p.right, barrier, (1 << kCluster) - 1, kNormalHint, target + block * kBlockBytes,
          tile.rows.first + block * kBlockColumns, at.row, at.end, at.wrap);
    }
  }
};

// Rows fetched from their tokens, which TMA cannot do. Eight threads copy the 128 bytes of a row.
template <int kMostN>
class GatheredRowsOf {
 public:
  static constexpr auto kMajor = gmma::Major::K;
  static constexpr int kCluster = 1;
  static constexpr bool kGathers = true;

  static cudaError_t Encode(Product& p, const Tensor& x) {
    p.x = x.as<bf16>();
    p.depth = x.dims[1];
    return cudaSuccess;
  }

  __device__ void Begin(const Product& p, const Tile& tile) {
    rows_left_ = tile.rows.count - FirstRow();
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const int row = pass * kRowsAPass;
      tokens_[pass] = row < rows_left_ ? p.sources[tile.rows.first + FirstRow() + row] : 0;
    }
  }
  static __device__ int AnnouncedBytes(const Tile& /*tile*/) { return 0; }

  // Rows past the tile's last keep what they held: they only reach sums that are never stored.
  __device__ void Load(const Product& p, const Tile& /*tile*/, int k, char* target) const {
    const int vector = threadIdx.x % StageTile::kVectors;
    const uint32_t address = StageTile{SharedAddress(target)}.At(FirstRow(), vector);
    const int column = k + vector * kVector;
    const char* start = reinterpret_cast<const char*>(p.x + column);
    const uint32_t row_bytes = p.depth * sizeof(bf16);
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (pass * kRowsAPass < rows_left_) {
        CopyAsync(address + pass * kRowsAPass * StageTile::kRowBytes,
                  start + uint64_t{tokens_[pass]} * row_bytes, column < p.depth);
      }
    }
  }

 private:
  static constexpr int kRowsAPass = kWarpgroup / StageTile::kVectors;
  static constexpr int kPasses = kMostN / kRowsAPass;

  static __device__ int FirstRow() { return threadIdx.x / StageTile::kVectors; }

  uint32_t tokens_[kPasses] = {};
  int rows_left_ = 0;
};
using GatheredRows = GatheredRowsOf<kMaxN>;

}  // namespace moe::cuda::hopper
