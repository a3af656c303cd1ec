#pragma once

// Schedulers deal tiles out to the persistent pairs of blocks, in turn. A whole warp asks.

#include "ops/cuda/kernels/hopper/fp8/product.cuh"

namespace moe::cuda::hopper::fp8 {

__host__ __device__ inline int TurnsFor(int rows, int column_tiles) {
  return CeilDiv(CeilDiv(rows, kTileRows) * column_tiles, kPair);
}

// This block's part in turn `index` of a result with `rows`. A pair takes two row tiles of the same
// columns. These go in bands of a few, column by column, so that those in flight at one time share
// both operands in L2. Of an odd row tile at the end, a pair takes neighbouring columns, so a few
// rows too many cost half a turn.
__device__ __forceinline__ Assignment TakeTurn(int index, RowSpan rows, int column_tiles) {
  constexpr int kBand = 8;
  const int member = blockIdx.x % kPair;
  const int row_tiles = CeilDiv(rows.count, kTileRows);
  const int pairs = row_tiles / kPair;
  const bool shares = index < pairs * column_tiles;
  int row_tile = row_tiles - 1;
  int column_tile = (index - pairs * column_tiles) * kPair + member;
  if (shares) {
    const int band_start = index / (kBand * column_tiles) * kBand;
    const int within_band = index - band_start * column_tiles;
    const int height = min(kBand, pairs - band_start);
    column_tile = within_band / height;
    row_tile = (band_start + within_band - column_tile * height) * kPair + member;
  }
  const int skipped = row_tile * kTileRows;
  const int count = column_tile < column_tiles ? min(kTileRows, rows.count - skipped) : 0;
  return {.job = {{rows.first + skipped, count}, min(column_tile, column_tiles - 1)},
          .shares_right = shares,
          .right_is_read_once = row_tiles <= kPair};
}

// For a product with one row of results for each row of each expert.
class RowTurns {
 public:
  static int64_t MostTurns(const Arguments& p, int64_t rows) {
    return MostTiles(rows, p.experts, kTileRows) * CeilDiv(p.column_tiles, kPair);
  }

  explicit __device__ RowTurns(const Arguments& p)
      : cursor_({{p.offsets}, p.column_tiles}, p.experts, 1) {}

  __device__ Assignment Next(const Arguments& p) {
    Group group;
    if (!cursor_.Seek(turn_, group)) return {};
    Assignment a =
        TakeTurn(turn_ - group.first_tile, ExpertRows{p.offsets}(group.index), p.column_tiles);
    a.expert = group.index;
    a.job.steps = CeilDiv(p.depth, kScaleBlock);
    turn_ += gridDim.x / kPair;
    return a;
  }

 private:
  // The cursor counts an expert's turns in place of its rows.
  struct ExpertTurns {
    ExpertRows rows;
    int column_tiles;
    __device__ RowSpan operator()(int expert) const {
      return {0, TurnsFor(rows(expert).count, column_tiles)};
    }
  };

  GroupCursor<ExpertTurns> cursor_;
  int turn_ = blockIdx.x / kPair;
};

// For a product that sums over each expert's blocks of rows. One without any takes a step on the
// zeros past the operands' end.
class BlockTurns {
 public:
  static int64_t MostTurns(const Arguments& p, int64_t /*rows*/) {
    return int64_t{p.experts} * TurnsFor(p.rows, p.column_tiles);
  }

  explicit __device__ BlockTurns(const Arguments& /*p*/) {}

  __device__ Assignment Next(const Arguments& p) {
    const int each = TurnsFor(p.rows, p.column_tiles);
    const int expert = turn_ / each;
    if (expert >= p.experts) return {};
    int passed = 0;
    for (int e = expert_ + LaneIndex(); e < expert; e += kWarp) passed += BlocksOf(p, e);
    first_block_ += WarpReduce<Sum>(passed);
    expert_ = expert;

    Assignment a = TakeTurn(turn_ - expert * each, {expert * p.rows, p.rows}, p.column_tiles);
    const int blocks = BlocksOf(p, expert);
    a.expert = expert;
    a.first_block = blocks > 0 ? first_block_ : p.blocks;
    a.job.steps = max(blocks, 1);
    turn_ += gridDim.x / kPair;
    return a;
  }

 private:
  static __device__ int BlocksOf(const Arguments& p, int expert) {
    return CeilDiv(ExpertRows{p.offsets}(expert).count, kScaleBlock);
  }

  int turn_ = blockIdx.x / kPair;
  int expert_ = 0;
  int first_block_ = 0;  // Of that expert.
};

}  // namespace moe::cuda::hopper::fp8
