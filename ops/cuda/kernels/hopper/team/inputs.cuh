#pragma once

// The gather that precedes a product. A row is read once for each tile of columns, and L2 keeps no
// peer's memory, so every rank pushes its columns of x into the workspace of all. It goes in chunks
// of rows, and a tile starts as soon as its chunk is there.

#include "ops/cuda/kernels/hopper/team/signals.cuh"

namespace moe::cuda::hopper {

__device__ __forceinline__ bool GathersInput(const TeamProduct& p) {
  return p.kind == TeamProductKind::kGatherInput && p.team.size > 1;
}

// By kPushers threads of every block, from the second warp on.
template <int kPushers>
__device__ __forceinline__ void PushChunk(const TeamProduct& p, int chunk, int live_rows) {
  constexpr int kLoads = 8;
  const uint32_t row_vectors = p.depth / p.team.size / kVector;
  const int64_t first_row = int64_t{chunk} * p.chunk_rows;
  const uint32_t vectors = min(p.chunk_rows, live_rows - chunk * p.chunk_rows) * row_vectors;
  const uint4* source = reinterpret_cast<const uint4*>(p.x) + first_row * row_vectors;
  const uint32_t step = gridDim.x * kPushers;

  for (uint32_t first = blockIdx.x * kPushers; first < vectors; first += kLoads * step) {
    const uint32_t own = first + threadIdx.x - kWarp;
    uint4 values[kLoads] = {};
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (own + i * step < vectors) values[i] = __ldcg(source + own + i * step);
    }
    // Until a peer has entered the kernel, its workspace is another step's.
    if (chunk == 0 && first < step) AwaitTwins(p, 1);
    if (BlockShared().failed != 0) break;
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const uint32_t vector = own + i * step;
      if (vector >= vectors) break;
      const uint32_t row = vector / row_vectors;
      const int64_t place = ((first_row + row) * p.team.size + p.team.rank) * row_vectors +
                            (vector - row * row_vectors);
#pragma unroll 1
      for (int rank = 0; rank < p.team.size; ++rank)
        reinterpret_cast<uint4*>(p.staged[rank])[place] = values[i];
    }
  }

  // The last block to finish speaks for the rank.
  __syncwarp();
  asm volatile("barrier.sync %0, %1;" ::"n"(kPushers < kWarpgroup ? 4 : 5), "n"(kPushers)
               : "memory");
  if (WarpIndex() != 1 || Uniform(BlockShared().failed) != 0) return;
  Word* pushers = &p.flags[p.team.rank]->pushers[chunk];
  bool last = false;
  if (LaneIndex() == 0) {
    last = tiles::FetchAdd(pushers, 1) + 1 == gridDim.x;
    if (last) tiles::StoreRelaxed(pushers, 0);
  }
  __syncwarp();
  if (__any_sync(kAllLanes, last) && LaneIndex() < p.team.size) {
    tiles::StoreRelease(&p.flags[LaneIndex()]->chunks[GroupRank(p, p.team.rank)],
                        BlockShared().epoch + chunk + 1);
  }
}

// Nothing can be multiplied before the first chunk, so the consumers help with that one.
__device__ __forceinline__ void PushFirstChunk(const TeamProduct& p) {
  const int rows = static_cast<int>(p.live.Live());
  if (rows > 0) PushChunk<kThreads - kWarp>(p, 0, rows);
}

// A block that had no part of the first chunk has not met its twins yet.
__device__ __forceinline__ void PushLaterChunks(const TeamProduct& p) {
  const int rows = static_cast<int>(p.live.Live());
  if (rows > p.chunk_rows) AwaitTwins(p, 1);
  for (int chunk = 1; chunk < CeilDiv(rows, p.chunk_rows); ++chunk)
    PushChunk<kWarpgroup - kWarp>(p, chunk, rows);
}

// The rows of x, once all ranks' columns of them have arrived.
template <int kCluster>
class ArrivedRows : public OrderedRows<kCluster> {
 public:
  __device__ void Begin(const Product& product, const Tile& tile) {
    const auto& p = static_cast<const TeamProduct&>(product);
    if (!GathersInput(p) || tile.rows.first < known_rows_) return;
    const int chunks = tile.rows.first / p.chunk_rows + 1;
    const bool waits = LaneIndex() < p.team.size;
    AwaitFlags(p, waits, &p.flags[p.team.rank]->chunks[waits ? GroupRank(p, LaneIndex()) : 0],
               chunks);
    // They were written by ordinary stores, and are read by TMA.
    asm volatile("fence.proxy.async.global;" ::: "memory");
    known_rows_ = chunks * p.chunk_rows;
  }

 private:
  int known_rows_ = 0;
};

}  // namespace moe::cuda::hopper
