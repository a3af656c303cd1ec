#pragma once

// What the parts of the team's kernel share: its arguments, its flags, and the order of its tiles.

#include "ops/cuda/kernels/hopper/kernel.cuh"
#include "ops/cuda/kernels/hopper/team/launchers.h"
#include "ops/cuda/tiles/signals.h"

namespace moe::cuda::hopper {

using tiles::Word;

inline constexpr int kMaxTeamBlocks = 256;
inline constexpr int kMaxInputChunks = 256;

// A flag has the launch's epoch in its upper half and a count in its lower, so it only ever grows.
// Each has one sender, which is named by its rank in the whole group.
struct TeamFlags {
  Word of_block[tiles::kMaxRanks][kMaxTeamBlocks];  // From the block of the same number.
  Word chunks[tiles::kMaxRanks];                    // Of x, that have arrived.
  Word terms[2][tiles::kMaxRanks];  // By the epoch's parity. In place of a count, TermsOf the call.
  // No other rank touches these.
  alignas(128) Word pushers[kMaxInputChunks];  // The blocks that have sent their part of a chunk.
  tiles::LaunchEpoch epoch;
};
static_assert(sizeof(TeamFlags) <= kTeamFlagBytes);

// For a reduce-scatter, Product::experts are the ranks that own Product::columns each.
struct TeamProduct : Product {
  TeamProductKind kind;
  Rows live;
  int tile_rows;   // A multiple of 64.
  int band;        // The row tiles that go together.
  int period;      // The least multiple of both the clusters and the owners.
  int chunk_rows;  // Of x, under one flag. A multiple of tile_rows.
  float scale;
  uint32_t digest;  // Of all that the ranks must have alike.
  char* y;
  // By index in the team. A rank stages its product, or receives x.
  char* staged[kMaxProductTeam];
  TeamFlags* flags[kMaxProductTeam];
  tiles::DeviceContext team;
};

inline constexpr int kConsumerWarps = kConsumers * kWarpgroup / kWarp;

struct TeamShared : Shared {
  Word epoch;                  // Shifted, as flags hold it.
  int stored[kConsumerWarps];  // The tiles of which a warp's share has reached memory.
  int jobs_taken;
  volatile int failed;  // From then on the block signals nobody.
};

__device__ __forceinline__ TeamShared& BlockShared() {
  extern __shared__ __align__(1024) char memory[];
  return *reinterpret_cast<TeamShared*>(memory);
}

// A block has the same tiles in the same order on every rank. Consecutive turns go to different
// owners, and so do a block's own, so that all links and all blocks are busy at once.
template <int kCluster>
class TeamTiles {
 public:
  explicit __device__ TeamTiles(const Product& p)
      : p_(static_cast<const TeamProduct&>(p)), rows_(static_cast<int>(p_.live.Live())) {
    const int turns = RowTiles() * Turns<kCluster>::ColumnTurns(p) * p.experts;
    count_ = CeilDiv(max(turns - Cluster(), 0), Clusters());
  }

  // Of this block.
  __device__ int count() const { return count_; }

  __device__ Tile At(int index) const {
    const int turn = Cluster() + index * Clusters();
    const int owner = (turn + turn / p_.period) % p_.experts;
    const int place = turn / p_.experts;
    const int across = Turns<kCluster>::ColumnTurns(p_);
    const int band_start = place / (p_.band * across) * p_.band;
    const int within_band = place - band_start * across;
    const int height = min(p_.band, RowTiles() - band_start);
    const int first = (band_start + within_band % height) * p_.tile_rows;
    const int column_tile = within_band / height * kCluster + blockIdx.x % kCluster;
    return {.expert = owner,
            .first_column = column_tile * kTileColumns,
            .rows = {first, min(p_.tile_rows, rows_ - first)},
            .depth = {0, p_.depth},
            .first_result_row = owner * p_.rows + first,
            .left_is_read_once = rows_ <= p_.tile_rows};
  }

  __device__ Tile Next() { return next_ < count_ ? At(next_++) : Tile{}; }

 private:
  static __device__ int Cluster() { return blockIdx.x / kCluster; }
  static __device__ int Clusters() { return gridDim.x / kCluster; }
  __device__ int RowTiles() const { return CeilDiv(rows_, p_.tile_rows); }

  const TeamProduct& p_;
  int rows_;
  int count_;
  int next_ = 0;
};

}  // namespace moe::cuda::hopper
