#pragma once

// Gathering rows in a tile's loads costs a fifth of a busy product, since each row is gathered once
// for every 128 columns. So the loading warpgroup's three spare warps copy the rows into the
// experts' order instead, a little ahead of the tiles, and TMA finds them in L2.
//
// Warps draw their pieces from a counter and never wait while they hold one. So a block depends on
// no block that has yet to start.

#include "ops/cuda/kernels/hopper/right_loaders.cuh"
#include "ops/cuda/kernels/launch.cuh"

namespace moe::cuda::hopper {

// The rows in use, which need not begin at 0.
__device__ __forceinline__ RowSpan RowsInUse(const Product& p) {
  return {p.offsets[0], p.offsets[p.experts] - p.offsets[0]};
}

// By a warp. `piece` has at most a row for each lane.
__device__ __forceinline__ void CopyPiece(const Product& p, RowSpan piece) {
  constexpr int kLoadsInFlight = 8;
  const unsigned vectors = p.depth / kVector;
  const unsigned total = piece.count * vectors;
  const int own_token = p.sources[piece.first + min(LaneIndex(), piece.count - 1)];
  const auto* source = reinterpret_cast<const uint4*>(p.x);
  if (LaneIndex() < piece.count)
    PrefetchToL2(source + int64_t{own_token} * vectors, vectors * sizeof(uint4));
  uint4* target = reinterpret_cast<uint4*>(p.staging.rows) + int64_t{piece.first} * vectors;
  for (unsigned batch = 0; batch < total; batch += kLoadsInFlight * kWarp) {
    const unsigned first = batch + LaneIndex();
    uint4 values[kLoadsInFlight];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const unsigned index = min(first + i * kWarp, total - 1);
      const int64_t token = __shfl_sync(kAllLanes, own_token, index / vectors);
      values[i] = __ldcg(source + token * vectors + index % vectors);
    }
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      if (first + i * kWarp < total) target[first + i * kWarp] = values[i];
    }
  }
}

// By a spare warp. `front` is the end of the furthest rows that its block has asked for.
__device__ __forceinline__ void StageRows(const Product& p, const volatile int& front) {
  const Staging& staging = p.staging;
  const RowSpan all = RowsInUse(p);
  while (true) {
    const int done = Uniform(LaneIndex() == 0 ? atomicAdd(staging.drawn, staging.piece_rows) : 0);
    if (done >= all.count) return;
    const RowSpan piece{all.first + done, min(staging.piece_rows, all.count - done)};
    CopyPiece(p, piece);
    __syncwarp();
    if (LaneIndex() == 0) {
      asm volatile(
          "red.release.gpu.add.s32 [%0], %1;" ::"l"(&staging.copied[done / Staging::kStretchRows]),
          "r"(piece.count)
          : "memory");
    }
    while (Uniform(front) < piece.first - staging.lead_rows) __nanosleep(250);
  }
}

// Rows in the experts' order, which may still be on their way there.
class StagedRows : public OrderedRows<2> {
 public:
  // Each lane looks at one stretch, so one look usually serves several tiles.
  __device__ void Begin(const Product& p, const Tile& tile) {
    if (p.staging.rows == nullptr) return;
    constexpr int kRows = Staging::kStretchRows;
    const RowSpan all = RowsInUse(p);
    while (whole_ * kRows < tile.rows.first + tile.rows.count - all.first) {
      const int stretch = whole_ + LaneIndex();
      const int wanted = min(kRows, all.count - stretch * kRows);
      int copied = 0;
      if (wanted > 0) {
        asm volatile("ld.acquire.gpu.s32 %0, [%1];"
                     : "=r"(copied)
                     : "l"(&p.staging.copied[stretch])
                     : "memory");
      }
      whole_ += __clz(__brev(__ballot_sync(kAllLanes, copied < wanted)));
      __syncwarp();
      // They were written by ordinary stores, and are read by TMA.
      asm volatile("fence.proxy.async.global;" ::: "memory");
    }
  }

 private:
  int whole_ = 0;  // The stretches that are known to be.
};

}  // namespace moe::cuda::hopper
