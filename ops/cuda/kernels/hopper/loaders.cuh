#pragma once

// How a tile's token rows reach shared memory. Begin is called once a tile and Load once a stage,
// by all of the loader's kThreads threads.

#include <cute/arch/cluster_sm90.hpp>
#include <cute/arch/copy_sm90_tma.hpp>

#include "ops/cuda/kernels/hopper/epilogues.cuh"
#include "ops/cuda/kernels/hopper/pipeline.cuh"

namespace moe::cuda::hopper {

using StageTile = SharedTile<kDepthStep>;

struct TokenSource {
  CUtensorMap map;  // For rows in order.
  const bf16* x;    // For gathered rows.
  const int32_t* sources;
  int depth;
};

// Rows that already lie in the experts' order, by TMA. The blocks of a cluster work on the same
// rows; each fetches a share and sends it to all.
template <int kClusterSize>
class OrderedRows {
 public:
  static constexpr int kCluster = kClusterSize;
  static constexpr int kThreads = kWarp;
  static constexpr int kArrivals = 0;  // Beside the bytes that it announces.
  static constexpr int kBoxRows = 32;

  explicit __device__ OrderedRows(const TokenSource& source) : map_(source.map) {}

  __device__ void Begin(const RowSpan& rows) { rows_ = rows; }
  __device__ int announced_bytes() const {
    return RoundUp(rows_.count, kBoxRows) * StageTile::kRowBytes;
  }

  __device__ void Load(char* target, int k, uint64_t* barrier) const {
    constexpr auto kHint = static_cast<uint64_t>(cute::TMA::CacheHintSm90::EVICT_NORMAL);
    if (LaneIndex() != 0) return;
    for (int row = blockIdx.x % kCluster * kBoxRows; row < rows_.count;
         row += kCluster * kBoxRows) {
      char* box = target + row * StageTile::kRowBytes;
      if constexpr (kCluster == 1) {
        cute::SM90_TMA_LOAD_2D::copy(&map_, barrier, kHint, box, k, rows_.first + row);
      } else {
        cute::SM90_TMA_LOAD_MULTICAST_2D::copy(&map_, barrier, (1 << kCluster) - 1, kHint, box, k,
                                               rows_.first + row);
      }
    }
  }

 private:
  const CUtensorMap& map_;
  RowSpan rows_{};
};

// Rows fetched from their tokens, which TMA cannot do. Eight threads copy the 128 bytes of a row.
class GatheredRows {
 public:
  static constexpr int kCluster = 1;
  static constexpr int kThreads = kWarpgroup;
  static constexpr int kArrivals = kThreads;

  explicit __device__ GatheredRows(const TokenSource& source) : source_(source) {}

  __device__ void Begin(const RowSpan& rows) {
    rows_left_ = rows.count - FirstRow();
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const int row = pass * kRowsAPass;
      tokens_[pass] = row < rows_left_ ? source_.sources[rows.first + FirstRow() + row] : 0;
    }
  }
  static __device__ int announced_bytes() { return 0; }

  // Rows past the tile's last keep what they held: they only reach sums that are never stored.
  __device__ void Load(char* target, int k, uint64_t* barrier) const {
    const int vector = threadIdx.x % StageTile::kVectors;
    const uint32_t address = StageTile{SharedAddress(target)}.At(FirstRow(), vector);
    const int column = k + vector * kVector;
    const char* start = reinterpret_cast<const char*>(source_.x + column);
    const uint32_t row_bytes = source_.depth * sizeof(bf16);
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (pass * kRowsAPass < rows_left_) {
        CopyAsync(address + pass * kRowsAPass * StageTile::kRowBytes,
                  start + uint64_t{tokens_[pass]} * row_bytes, column < source_.depth);
      }
    }
    cutlass::arch::cpasync_barrier_arrive_noinc(barrier);
  }

 private:
  static constexpr int kRowsAPass = kThreads / StageTile::kVectors;
  static constexpr int kPasses = kMaxN / kRowsAPass;

  static __device__ int FirstRow() { return threadIdx.x / StageTile::kVectors; }

  const TokenSource& source_;
  uint32_t tokens_[kPasses] = {};
  int rows_left_ = 0;
};

}  // namespace moe::cuda::hopper
