#pragma once

#include "ops/cuda/kernels/groups.cuh"

namespace moe::cuda::hopper {

struct alignas(16) Tile {
  int expert;
  int column_tile;
  RowSpan rows;  // No rows: there are no more tiles.
};

// Deals the tiles of a grouped product out to persistent workers, in turn. A whole warp asks.
class TileScheduler {
 public:
  __device__ TileScheduler(const int32_t* offsets, int experts, int tile_rows, int column_tiles,
                           int worker, int workers)
      : cursor_({offsets}, experts, tile_rows),
        column_tiles_(column_tiles),
        next_(worker),
        workers_(workers) {}

  __device__ Tile Next() {
    if (!cursor_.Seek(next_ / column_tiles_, group_)) return {};

    // An expert's tiles go in bands of a few row tiles, column by column, so that the tiles in
    // flight at one time share their rows and their weights in L2.
    const int within_expert = next_ - group_.first_tile * column_tiles_;
    const int band_start = within_expert / (kBand * column_tiles_) * kBand;
    const int within_band = within_expert - band_start * column_tiles_;
    const int height = min(kBand, group_.tiles - band_start);
    const int row_tile = band_start + within_band % height;
    next_ += workers_;

    // Rows are shared evenly, so 1040 become five tiles of 208 and not four full ones and a sliver.
    const int steps = CeilDiv(group_.rows.count, kRowStep);
    const int each = steps / group_.tiles;
    const int longer = steps - each * group_.tiles;
    const int first = (row_tile * each + min(row_tile, longer)) * kRowStep;
    const int count =
        min((each + (row_tile < longer ? 1 : 0)) * kRowStep, group_.rows.count - first);
    return {group_.index, within_band / height, {group_.rows.first + first, count}};
  }

  // Whether the latest tile is the only one to read its weights.
  __device__ bool weights_read_once() const { return group_.tiles == 1; }

 private:
  static constexpr int kBand = 8;
  static constexpr int kRowStep = 16;

  GroupCursor<ExpertRows> cursor_;
  Group group_{};
  int column_tiles_;
  int next_;
  int workers_;
};

}  // namespace moe::cuda::hopper
