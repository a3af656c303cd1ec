#pragma once

// How a stage reaches shared memory. A loader's kThreads threads call Begin once a tile and Copy
// once a step, for what TMA cannot fetch. One of them calls Fetch for the rest, which is
// kFetchedBytes. Tensor maps count in pairs of codes.

#include <cute/arch/copy_sm90_tma.hpp>

#include "ops/base/tensor.h"
#include "ops/cuda/kernels/hopper/fp8/schedulers.cuh"
#include "ops/cuda/kernels/hopper/tensor_map.h"

namespace moe::cuda::hopper::fp8 {

using CacheHint = cute::TMA::CacheHintSm90;
inline constexpr int kPairsAStep = kScaleBlock / 2;

// For codes [matrices, lines, depth], in boxes of 128 lines.
inline cudaError_t EncodeMatrices(CUtensorMap& map, const Tensor& codes) {
  const Dims& d = codes.dims;
  return EncodeMap(
      map, codes.data,
      {{d[2] / 2, 1, kPairsAStep}, {d[1], d[2] / 2, kHalfColumns}, {d[0], d.Count(1) / 2, 1}});
}

// Starts a copy of one scale. Unless `valid` it reads nothing and writes zero.
__device__ __forceinline__ void CopyScale(float* target, const float* source, bool valid = true) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(SharedAddress(target)),
               "l"(source), "r"(valid ? 4 : 0)
               : "memory");
}

__device__ __forceinline__ int FirstColumn(const Arguments& p, const Job& job, int half) {
  return job.column_tile * p.tile_stride + half * p.half_stride;
}

// Blocks with the same columns each fetch one half and send it to both.
__device__ __forceinline__ void FetchRight(const Arguments& p, const Assignment& a, int step,
                                           int matrix, StageCodes& codes, uint64_t* barrier) {
  // Evicting it first keeps the result in L2, but is slower by a seventh once that fills up.
  const bool passing = a.right_is_read_once && p.has_small_result;
  const auto hint =
      static_cast<uint64_t>(passing ? CacheHint::EVICT_FIRST : CacheHint::EVICT_NORMAL);
  if (a.shares_right) {
    const int half = blockIdx.x % kPair;
    cute::SM90_TMA_LOAD_MULTICAST_3D::copy(&p.right, barrier, (1 << kPair) - 1, hint,
                                           codes.right[half], step * kPairsAStep,
                                           FirstColumn(p, a.job, half), matrix);
    return;
  }
  for (int half = 0; half < kHalves; ++half) {
    cute::SM90_TMA_LOAD_3D::copy(&p.right, barrier, hint, codes.right[half], step * kPairsAStep,
                                 FirstColumn(p, a.job, half), matrix);
  }
}

// Weights [experts, columns, depth] on the right, with a scale for each half.
class WeightLoader {
 public:
  using Scheduler = RowTurns;
  using Scales = HalfScales;

  // With few rows memory sets the pace, and it would idle between two kernels. The rows' offsets
  // are not known until the previous one ends, so this guesses the block's first tile.
  static __device__ void Anticipate(const Arguments& p) {
    constexpr int kAnticipatedSteps = 3;
    const int steps = min(CeilDiv(p.depth, kScaleBlock), kAnticipatedSteps);
    const int tiles = RoundUp(p.column_tiles, kPair);
    const Job job{.column_tile = static_cast<int>(blockIdx.x % tiles)};
    if (!p.expects_few_rows || job.column_tile >= p.column_tiles) return;
    for (int i = 0; i < steps * kHalves; ++i) {
      cute::SM90_TMA_LOAD_3D::PREFETCH::copy(&p.right, i / kHalves * kPairsAStep,
                                             FirstColumn(p, job, i % kHalves), blockIdx.x / tiles);
    }
  }

 protected:
  // Columns past the last have no scale of their own, and are never stored.
  __device__ void BeginWeights(const Arguments& p, const Assignment& a) {
    const int blocks = CeilDiv(p.columns, kScaleBlock);
    const int block = min(FirstColumn(p, a.job, threadIdx.x % kHalves) / kScaleBlock, blocks - 1);
    scales_ = p.right_scales + (int64_t{a.expert} * blocks + block) * a.job.steps;
  }
  __device__ void CopyWeightScales(int step, Scales& scales) const {
    if (threadIdx.x < kHalves) CopyScale(&scales.right[threadIdx.x], scales_ + step);
  }

 private:
  const float* scales_ = nullptr;
};

// On the left, rows that already lie in the experts' order. TMA reads none past the tile's last.
class OrderedLoader : public WeightLoader {
 public:
  static constexpr int kThreads = kWarp;
  static constexpr bool kGathers = false;
  static constexpr int kFetchedBytes = sizeof(StageCodes);

  static cudaError_t Encode(Arguments& p, const Tensor& x) {
    return EncodeRaggedMap(p.left, x.data, x.dims[0], {p.depth / 2, p.depth / 2, kPairsAStep},
                           kTileRows);
  }

  __device__ void Begin(const Arguments& p, const Assignment& a) { BeginWeights(p, a); }

  static __device__ void Fetch(const Arguments& p, const Assignment& a, int step, StageCodes& codes,
                               uint64_t* barrier) {
    const RaggedPlace at(a.job.rows.first, a.job.rows.count, 0);
    FetchRight(p, a, step, a.expert, codes, barrier);
    cute::SM90_TMA_LOAD_4D::copy(&p.left, barrier, static_cast<uint64_t>(CacheHint::EVICT_NORMAL),
                                 codes.left, step * kPairsAStep, at.row, at.end, at.wrap);
  }

  __device__ void Copy(const Arguments& p, const Assignment& a, int step, StageCodes& /*codes*/,
                       Scales& scales) const {
#pragma unroll
    for (int pass = 0; pass < kTileRows / kThreads; ++pass) {
      const int row = pass * kThreads + threadIdx.x;
      if (row < a.job.rows.count) {
        CopyScale(&scales.left[row],
                  p.left_scales + int64_t{a.job.rows.first + row} * a.job.steps + step);
      }
    }
    CopyWeightScales(step, scales);
  }
};

// On the left, rows fetched from their tokens. Eight threads copy the 128 bytes of a row. Rows past
// the tile's last keep what they held: they only reach sums that are never stored.
class GatheringLoader : public WeightLoader {
 public:
  static constexpr int kThreads = kWarpgroup;
  static constexpr bool kGathers = true;
  static constexpr int kFetchedBytes = sizeof(StageCodes::right);

  static cudaError_t Encode(Arguments& p, const Tensor& x) {
    p.x = x.as<char>();
    return cudaSuccess;
  }

  __device__ void Begin(const Arguments& p, const Assignment& a) {
    const auto token = [&](int row) -> int64_t {
      return row < a.job.rows.count ? p.sources[a.job.rows.first + row] : 0;
    };
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass)
      rows_[pass] = p.x + token(FirstRow() + pass * kRowsAPass) * p.depth + FirstCode();
    scales_ = p.left_scales + token(threadIdx.x) * a.job.steps;
    BeginWeights(p, a);
  }

  static __device__ void Fetch(const Arguments& p, const Assignment& a, int step, StageCodes& codes,
                               uint64_t* barrier) {
    FetchRight(p, a, step, a.expert, codes, barrier);
  }

  __device__ void Copy(const Arguments& p, const Assignment& a, int step, StageCodes& codes,
                       Scales& scales) {
    const uint32_t target = SharedAddress(codes.left) + place_;
    const auto copy_rows = [&](int rows_left, bool valid) {
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        if (pass * kRowsAPass < rows_left)
          CopyAsync(target + pass * kRowsAPass * kScaleBlock, rows_[pass], valid);
      }
    };
    // These warps share their issue slots with the promotion, so a full stage goes unchecked.
    if (a.job.rows.count == kTileRows && (step + 1) * kScaleBlock <= p.depth) {
      copy_rows(kTileRows, true);
    } else {
      copy_rows(a.job.rows.count - FirstRow(), step * kScaleBlock + FirstCode() < p.depth);
    }
    // A row past the last takes the first token's, which is cheaper than to ask.
    CopyScale(&scales.left[threadIdx.x], scales_++);
    CopyWeightScales(step, scales);
#pragma unroll
    for (const char*& row : rows_) row += kScaleBlock;
  }

 private:
  static constexpr int kRowsAPass = kThreads / StageTile::kVectors;
  static constexpr int kPasses = kTileRows / kRowsAPass;

  static __device__ int FirstRow() { return threadIdx.x / StageTile::kVectors; }
  static __device__ int FirstCode() { return threadIdx.x % StageTile::kVectors * 16; }

  const uint32_t place_ = StageTile{0}.At(FirstRow(), FirstCode() / 16);
  // What this thread copies next.
  const char* rows_[kPasses] = {};
  const float* scales_ = nullptr;
};

// Column-wise copies [blocks, lines, 128] on both sides, with a scale for each line.
class BlockLoader {
 public:
  using Scheduler = BlockTurns;
  using Scales = ColumnScales;
  static constexpr int kThreads = kWarpgroup;
  static constexpr bool kGathers = false;
  static constexpr int kFetchedBytes = sizeof(StageCodes);

  static __device__ void Anticipate(const Arguments& /*p*/) {}
  __device__ void Begin(const Arguments& /*p*/, const Assignment& /*a*/) const {}

  static __device__ void Fetch(const Arguments& p, const Assignment& a, int step, StageCodes& codes,
                               uint64_t* barrier) {
    FetchRight(p, a, 0, a.first_block + step, codes, barrier);
    cute::SM90_TMA_LOAD_3D::copy(&p.left, barrier, static_cast<uint64_t>(CacheHint::EVICT_NORMAL),
                                 codes.left, 0, FirstLine(p, a), a.first_block + step);
  }

  __device__ void Copy(const Arguments& p, const Assignment& a, int step, StageCodes& /*codes*/,
                       Scales& scales) const {
    const int64_t block = a.first_block + step;
    const int line = FirstLine(p, a) + threadIdx.x;
    CopyScale(&scales.left[threadIdx.x], p.left_scales + block * p.rows + line,
              block < p.blocks && line < p.rows);
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      const int column = FirstColumn(p, a.job, half) + threadIdx.x;
      CopyScale(&scales.right[half * kHalfColumns + ScalePlace(threadIdx.x)],
                p.right_scales + block * p.columns + column,
                block < p.blocks && column < p.columns);
    }
  }

 private:
  static __device__ int FirstLine(const Arguments& p, const Assignment& a) {
    return a.job.rows.first - a.expert * p.rows;
  }
};

}  // namespace moe::cuda::hopper::fp8
