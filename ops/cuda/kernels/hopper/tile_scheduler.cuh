#pragma once

// Schedulers deal the tiles of a grouped product out to the persistent blocks, in turn. The
// kCluster blocks of a cluster get neighbouring columns of the same rows. A whole warp asks.

#include "ops/cuda/kernels/hopper/product.cuh"

namespace moe::cuda::hopper {

// A cluster's turns, and the order of one expert's tiles.
template <int kCluster>
class Turns {
 public:
  explicit __device__ Turns(const Product& p) : across(ColumnTurns(p)) {}

  static __host__ __device__ int ColumnTurns(const Product& p) {
    return CeilDiv(p.columns, kCluster * kTileColumns);
  }

  // Takes this turn, which is number `index` of an expert with `row_tiles`, and returns its row
  // tile. Tiles go in bands of a few row tiles, column by column, so that those in flight at one
  // time share both operands in L2.
  __device__ int Take(int index, int row_tiles, Tile& tile) {
    constexpr int kBand = 8;
    const int band_start = index / (kBand * across) * kBand;
    const int within_band = index - band_start * across;
    const int height = min(kBand, row_tiles - band_start);
    tile.first_column = (within_band / height * kCluster + blockIdx.x % kCluster) * kTileColumns;
    next += gridDim.x / kCluster;
    return band_start + within_band % height;
  }

  const int across;
  int next = blockIdx.x / kCluster;
};

// For a product with one row of results for each row of each expert. Tiles have up to kMostN rows,
// and all but an expert's last a multiple of kStep.
template <int kCluster, int kStep, int kMostN>
class RaggedRowsOf {
 public:
  static constexpr int kLeastN = kStep;

  static int64_t MostTurns(const Product& p, int64_t rows) {
    return MostTiles(rows, p.experts, kMostN) * Turns<kCluster>::ColumnTurns(p);
  }

  explicit __device__ RaggedRowsOf(const Product& p)
      : cursor_({p.offsets}, p.experts, kMostN), turns_(p), depth_(p.depth) {}

  // To a later turn than the one that would be next.
  __device__ void SkipTo(int turn) { turns_.next = turn; }

  __device__ Tile Next() {
    Group group;
    if (!cursor_.Seek(turns_.next / turns_.across, group)) return {};
    Tile tile{.expert = group.index, .depth = {0, depth_}, .left_is_read_once = group.tiles == 1};
    const int row_tile =
        turns_.Take(turns_.next - group.first_tile * turns_.across, group.tiles, tile);

    // Rows are shared evenly, so 1040 become five tiles of 208 and not four full ones and a sliver.
    const int steps = CeilDiv(group.rows.count, kLeastN);
    const int each = steps / group.tiles;
    const int longer = steps - each * group.tiles;
    const int first = (row_tile * each + min(row_tile, longer)) * kLeastN;
    const int count = min((each + (row_tile < longer ? 1 : 0)) * kLeastN, group.rows.count - first);
    tile.rows = {group.rows.first + first, count};
    tile.first_result_row = tile.rows.first;
    return tile;
  }

 private:
  GroupCursor<ExpertRows> cursor_;
  Turns<kCluster> turns_;
  int depth_;
};
template <int kCluster>
using RaggedRows = RaggedRowsOf<kCluster, 16, kMaxN>;

// For a product that sums along each expert's rows. One without rows still takes a step, on zeros.
//
// A tile takes as long as its expert has rows, and a block gets only a few. To even the blocks out,
// each 32 experts go busiest first, and every other round of turns is dealt backwards.
template <int kCluster>
class RaggedDepth {
 public:
  static constexpr int kLeastN = kMaxN;

  static int64_t MostTurns(const Product& p, int64_t /*rows*/) {
    return int64_t{p.experts} * CeilDiv(p.rows, kMaxN) * Turns<kCluster>::ColumnTurns(p);
  }

  explicit __device__ RaggedDepth(const Product& p) : p_(p), turns_(p) {}

  __device__ Tile Next() {
    const int row_tiles = CeilDiv(p_.rows, kMaxN);
    const int each = row_tiles * turns_.across;
    const int clusters = gridDim.x / kCluster;
    const int turn = turns_.next + (backwards_ ? clusters - 1 - 2 * (blockIdx.x / kCluster) : 0);
    backwards_ = !backwards_;
    const int place = turn / each;
    if (place >= p_.experts) return {};
    if (place >= window_ + kWarp) Rank(place / kWarp * kWarp);

    const int lane = __ffs(__ballot_sync(kAllLanes, window_ + rank_ == place)) - 1;
    Tile tile{.expert = window_ + lane,
              .depth = {__shfl_sync(kAllLanes, rows_.first, lane),
                        __shfl_sync(kAllLanes, rows_.count, lane)}};
    const int first = turns_.Take(turn - place * each, row_tiles, tile) * kMaxN;
    tile.rows = {first, min(kMaxN, p_.rows - first)};
    tile.first_result_row = tile.expert * p_.rows + first;
    return tile;
  }

 private:
  // Gives each lane one of the experts from `window` on. Lanes past the last expert rank last.
  __device__ void Rank(int window) {
    window_ = window;
    const int expert = window + LaneIndex();
    rows_ = expert < p_.experts ? ExpertRows{p_.offsets}(expert) : RowSpan{};
    rank_ = 0;
#pragma unroll
    for (int lane = 0; lane < kWarp; ++lane) {
      const int count = __shfl_sync(kAllLanes, rows_.count, lane);
      rank_ += count > rows_.count || (count == rows_.count && lane < LaneIndex()) ? 1 : 0;
    }
  }

  const Product& p_;
  Turns<kCluster> turns_;
  bool backwards_ = false;
  int window_ = -kWarp;  // The expert of lane 0.
  RowSpan rows_{};
  int rank_ = 0;
};

}  // namespace moe::cuda::hopper
