#pragma once

// What the parts of the FP8 kernel share: its arguments, a tile of its work, and a stage of its
// ring.

#include <cuda.h>

#include "ops/cuda/kernels/hopper/product.cuh"
#include "ops/defs/fp8/scaling.h"

namespace moe::cuda::hopper::fp8 {

// A tile of the result is up to 128 rows by two halves of 128 columns. The left operand gives its
// rows, 64 for each consumer warpgroup, and the right operand its columns. A step sums over one
// block of scales, which is one row of a StageTile.
inline constexpr int kTileRows = 128;
inline constexpr int kWarpgroupRows = 64;
inline constexpr int kWarpRows = 16;
inline constexpr int kHalfColumns = kScaleBlock;
inline constexpr int kHalves = 2;
inline constexpr int kPair = 2;  // The blocks of a cluster.
static_assert(StageTile::kRowBytes == kScaleBlock);

struct Arguments {
  CUtensorMap left;
  CUtensorMap right;
  CUtensorMap result;
  const int32_t* offsets;
  const float* left_scales;
  const float* right_scales;
  int experts;
  int columns;  // That the right operand has for each expert.
  int column_tiles;
  // Half h of column tile t starts at column t * tile_stride + h * half_stride.
  int tile_stride;
  int half_stride;
  int depth;              // Unless the sum runs along an expert's rows.
  int rows;               // Of each expert's result, if it does.
  int blocks;             // That the operands then have.
  bool expects_few_rows;  // That each expert has one tile of them.
  bool has_small_result;  // That leaves most of L2 free.
  // For gathered rows.
  const char* x;
  const int32_t* sources;
  // For what is written without TMA.
  float* f32_results;
  bf16* bf16_results;
  const float* carry;
};

// What the consumers are told of a tile.
struct alignas(16) Job {
  RowSpan rows;  // Of the result. With none, the block only keeps in step with its partner.
  int column_tile;
  int steps;  // None: there are no more tiles.
};

struct Assignment {
  Job job;
  int expert;
  int first_block;    // If the sum runs along an expert's rows.
  bool shares_right;  // The partner has other rows of the same columns.
  bool right_is_read_once;
};

// For uniform registers, as UniformTile is.
__device__ __forceinline__ Job UniformJob(const Job& job) {
  return {{Uniform(job.rows.first), Uniform(job.rows.count)},
          Uniform(job.column_tile),
          Uniform(job.steps)};
}
__device__ __forceinline__ Assignment UniformAssignment(const Assignment& a) {
  return {UniformJob(a.job), Uniform(a.expert), Uniform(a.first_block),
          Uniform(int{a.shares_right}) != 0, Uniform(int{a.right_is_read_once}) != 0};
}

struct StageCodes {
  char left[kTileRows * kScaleBlock];
  char right[kHalves][kHalfColumns * kScaleBlock];
};

// A stage's scales, where the right operand has one for each half, or for each column.
struct alignas(16) HalfScales {
  float left[kTileRows];
  float right[kHalves];
};
struct alignas(16) ColumnScales {
  float left[kTileRows];
  float right[kHalves * kHalfColumns];
};

// Where a column's scale lies, so that a thread reads its four of each 16 at once.
__device__ __forceinline__ int ScalePlace(int column) {
  return column / 16 * 16 + column % 8 / 2 * 4 + column / 8 % 2 * 2 + column % 2;
}

// A thread's share of a warpgroup's rows of a tile. As in Sums, element i is in row SumRow(i % 4)
// of its warp's, and in column i / 4 * 8 + SumColumn(i).
using TileSums = Sums<kHalves * kHalfColumns>;
inline constexpr int kHalfSums = kHalfColumns / 2;

// The first of a consumer warp's rows in a tile.
__device__ __forceinline__ int FirstRowOfWarp() {
  return (Uniform(WarpIndex()) - kWarpgroup / kWarp) * kWarpRows;
}

}  // namespace moe::cuda::hopper::fp8
