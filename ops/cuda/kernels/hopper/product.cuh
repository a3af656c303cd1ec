#pragma once

// What the stages of the Hopper kernel share: its arguments, and a tile of its work.

#include <cuda.h>

#include "ops/cuda/kernels/groups.cuh"
#include "ops/cuda/kernels/hopper/wgmma.cuh"
#include "ops/defs/glu.h"
#include "ops/device/call.h"

namespace moe::cuda::hopper {

// A tile of a row-major result is up to kMaxN rows by kTileColumns columns. It is computed
// transposed: the left operand gives its columns, 64 for each consumer warpgroup, and the right
// operand its rows.
inline constexpr int kTileColumns = 128;
inline constexpr int kDepthStep = 64;
using StageTile = SharedTile<kDepthStep>;

// What routed_swiglu_grad takes and gives beside the product, whose columns are the units.
struct SwigluGradient {
  const bf16* x;
  const float* row_weights;
  bf16* dx;
  bf16* weighted;
  float* dot_parts;  // [a part for each 64 units, rows]
  uint32_t rows;
};

// What grouped_matmul makes of the product. All but `d` may be null.
struct Blending {
  const float* alpha;
  const float* beta;
  const void* c;
  void* d;
  DType d_type;  // And that of C: f32 or bf16.
};

// Where spare warps put gathered rows, and how they say so: see staging.cuh.
struct Staging {
  static constexpr int kStretchRows = 128;

  bf16* rows;      // Null if nothing is staged.
  int* drawn;      // The rows that warps have taken on.
  int* copied;     // Of each stretch's rows.
  int piece_rows;  // That a warp takes on at once: a power of two.
  int lead_rows;   // How far ahead of its block's tiles it goes on: a stretch at least.
};

struct Product {
  CUtensorMap left;
  CUtensorMap right;
  CUtensorMap results[3];
  const int32_t* offsets;
  int experts;
  int columns;  // That the left operand has for each expert.
  int depth;    // Unless the sum runs along an expert's rows.
  int rows;     // Of each expert's result, if it does.
  // For gathered rows.
  const bf16* x;
  const int32_t* sources;
  Gate gate;
  // For the epilogues that do without TMA.
  float* f32_results;
  const float* carry;
  SwigluGradient swiglu;
  Blending blending;
  // For the forward products.
  const float* bias;  // [experts, columns], or null.
  Glu glu;
  // For the products of rows.
  int* drawn_turns;  // Null for fixed turns.
  Staging staging;
  bool keeps_results;  // In L2, rather than other lines.
  const char* first_weights;
  uint32_t early_bytes;  // Of those, which each block fetches into L2 as soon as it starts.
};

struct alignas(16) Tile {
  int expert;
  int first_column;
  RowSpan rows;   // Of the right operand. No rows: there are no more tiles.
  RowSpan depth;  // What is summed over.
  int first_result_row;
  bool left_is_read_once;
};

// TMA takes its arguments from uniform registers. Where the compiler cannot see that all lanes
// agree, it wraps each copy in a slow loop over the lanes.
__device__ __forceinline__ Tile UniformTile(const Tile& tile) {
  return {Uniform(tile.expert),
          Uniform(tile.first_column),
          {Uniform(tile.rows.first), Uniform(tile.rows.count)},
          {Uniform(tile.depth.first), Uniform(tile.depth.count)},
          Uniform(tile.first_result_row),
          Uniform(int{tile.left_is_read_once}) != 0};
}

}  // namespace moe::cuda::hopper
