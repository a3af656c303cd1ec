#pragma once

// Finding a tile's group when only the device knows how many rows each group has.

#include "ops/base/arithmetic.h"
#include "ops/cuda/kernels/reduce.cuh"

namespace moe::cuda {

struct RowSpan {
  int first;
  int count;
};

// The groups of a grouped product.
struct ExpertRows {
  const int32_t* offsets;
  __device__ RowSpan operator()(int expert) const {
    return {offsets[expert], offsets[expert + 1] - offsets[expert]};
  }
};

struct Group {
  int index;
  RowSpan rows;
  int first_tile;
  int tiles;

  // The rows of `tile` when all but the group's last are full.
  __device__ RowSpan RowsOf(int tile, int tile_rows) const {
    const int skipped = (tile - first_tile) * tile_rows;
    return {rows.first + skipped, min(tile_rows, rows.count - skipped)};
  }
};

// Each group is cut into tiles of at most `tile_rows`, numbered through all groups. A whole warp
// moves the cursor, holding one group in each lane. `Spans` gives the RowSpan of a group.
template <typename Spans>
class GroupCursor {
 public:
  __device__ GroupCursor(Spans spans, int groups, int tile_rows)
      : spans_(spans), groups_(groups), tile_rows_(tile_rows) {}

  // False past the last tile. `tile` never goes down from call to call.
  __device__ bool Seek(int tile, Group& group) {
    while (tile >= window_end_) {
      window_ += kWarp;
      if (window_ >= groups_) return false;
      rows_ = window_ + LaneIndex() < groups_ ? spans_(window_ + LaneIndex()) : RowSpan{};
      tiles_ = CeilDiv(rows_.count, tile_rows_);
      end_ = window_end_ + WarpPrefixSum(tiles_);
      window_end_ = __shfl_sync(kAllLanes, end_, kWarp - 1);
    }
    const int lane = __ffs(__ballot_sync(kAllLanes, tile < end_)) - 1;
    const auto of_lane = [&](int value) { return __shfl_sync(kAllLanes, value, lane); };
    group = {window_ + lane,
             {of_lane(rows_.first), of_lane(rows_.count)},
             of_lane(end_ - tiles_),
             of_lane(tiles_)};
    return true;
  }

 private:
  Spans spans_;
  int groups_;
  int tile_rows_;
  int window_ = -kWarp;  // The group of lane 0.
  int window_end_ = 0;   // The tile after the window's last.
  RowSpan rows_{};
  int tiles_ = 0;
  int end_ = 0;
};

// No way of sharing `rows` among `groups` gives more tiles.
inline int64_t MostTiles(int64_t rows, int64_t groups, int tile_rows) {
  return rows / tile_rows + (rows < groups ? rows : groups);
}

}  // namespace moe::cuda
