#pragma once

// A product and its collective. The ring, the loaders, the main loop and the epilogues are those of
// the grouped GEMM, whose first warpgroup has three warps to spare: here they move the data.

#include "ops/cuda/kernels/hopper/team/inputs.cuh"
#include "ops/cuda/kernels/hopper/team/results.cuh"

namespace moe::cuda::hopper {

template <int kCluster, typename Result>
struct TeamStages {
  static constexpr bool kRounds = std::is_same_v<Result, bf16>;
  using Epilogue = std::conditional_t<kRounds, StoreBf16<Plain>, StoreF32<false>>;
  using Base = Stages<TeamTiles, WeightRows, ArrivedRows<kCluster>, Epilogue>;
  // Of the next tile's product, within which a tile is stored. Peers are waiting for it.
  static constexpr int kStoringSteps = 7;

  // Fewer heights than WithN has, since only the last tile of a column is ragged.
  template <typename Function>
  static __device__ __forceinline__ void WithHeight(int rows, Function function) {
    if (rows > 192) return function(std::integral_constant<int, 256>());
    if (rows > 128) return function(std::integral_constant<int, 192>());
    if (rows > 64) return function(std::integral_constant<int, 128>());
    if constexpr (kRounds) {
      if (rows <= 16) return function(std::integral_constant<int, 16>());
    }
    function(std::integral_constant<int, 64>());
  }

  // A sum over the ranks gets its bias later, and once.
  template <int N>
  static __device__ __forceinline__ void Adjust(const TeamProduct& p, const Tile& tile,
                                                Sums<N>& sums) {
    const bool biased = p.bias != nullptr && (p.kind == TeamProductKind::kGatherResult ||
                                              p.kind == TeamProductKind::kGatherInput);
    if (!biased && p.scale == 1) return;
    float bias[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int column = tile.first_column + 16 * (WarpIndex() - 4) + SumRow(2 * half);
      bias[half] = biased && column < p.columns ? p.bias[column] : 0;
    }
#pragma unroll
    for (int i = 0; i < N / 2; ++i) sums[i] = fmaf(sums[i], p.scale, bias[i / 2 % 2]);
  }

  // The epilogue waits only until TMA has read a chunk; this waits until it has written it.
  static __device__ __forceinline__ void CountStored(const TeamProduct& p, int tiles) {
    if (p.kind == TeamProductKind::kGatherInput) return;
    asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
    __syncwarp();
    if (LaneIndex() == 0) ReleaseInBlock(&BlockShared().stored[WarpIndex() - 4], tiles);
    __syncwarp();
  }

  static __device__ __forceinline__ void Consume(const TeamProduct& p, Ring<kCluster> ring,
                                                 int warpgroup) {
    TeamShared& shared = BlockShared();
    Epilogue epilogue(shared.staging[warpgroup], warpgroup);
    const int steps = CeilDiv(p.depth, kDepthStep);
    int done = 0;
    for (;; ++done) {
      // The loader may be waiting for a peer, under a longer deadline than the ring's own.
      cutlass::arch::ClusterBarrier::wait(ring.full(), uint32_t{1} * done * steps / kStages % 2);
      const Tile tile = shared.tiles[ring.stage()];
      const int rows = Uniform(tile.rows.count);
      if (rows == 0) break;
      epilogue.Begin(p, min(steps, kStoringSteps));
      WithHeight(rows, [&]<int N>(std::integral_constant<int, N>) {
        Sums<N> sums;
        Base::template Multiply<N>(sums, steps, shared, ring, warpgroup, [&](int steps_left) {
          epilogue.Meanwhile(p, tile, steps_left);
          if (steps_left == steps - kStoringSteps) CountStored(p, done);
        });
        if (steps < kStoringSteps) CountStored(p, done);
        Adjust<N>(p, tile, sums);
        epilogue.template Write<N>(p, sums, tile);
      });
    }
    epilogue.Drain(p);
    CountStored(p, done);
  }

  static __device__ __forceinline__ void Relay(const TeamProduct& p) {
    if (p.kind == TeamProductKind::kGatherInput) return;
    const ResultRelay<kCluster, Result> relay(p);
    if (WarpIndex() == 1) relay.Announce();
    relay.Work();
    relay.Finish();
  }
};

template <int kCluster, typename Result>
__global__ void __launch_bounds__(kThreads, 1)
    TeamProductKernel(const __grid_constant__ TeamProduct p) {
  using S = TeamStages<kCluster, Result>;
  TeamShared& shared = BlockShared();
  const Ring<kCluster> ring(shared.barriers);
  const bool alone = p.team.size == 1;
  if (threadIdx.x == 0) {
    cute::prefetch_tma_descriptor(&p.left);
    cute::prefetch_tma_descriptor(&p.right);
    ring.Initialise(1, kConsumerWarps);
    shared.jobs_taken = 0;
  }
  if (threadIdx.x < kConsumerWarps) shared.stored[threadIdx.x] = 0;
  // The next kernel is not let in early: it might take the place of a block that is waited for.
  asm volatile("griddepcontrol.wait;" ::: "memory");
  if (threadIdx.x == kWarp) shared.epoch = alone ? 0 : p.flags[p.team.rank]->epoch.Current() << 32;
  if (threadIdx.x == 2 * kWarp) shared.failed = alone || tiles::Healthy(p.team) ? 0 : 1;
  if (blockIdx.x == 0 && WarpIndex() == 1) {
    __syncwarp();
    StateTerms(p);
  }
  kCluster > 1 ? cute::cluster_sync() : __syncthreads();

  const int warp = Uniform(WarpIndex());
  if (GathersInput(p)) {
    if (warp == 0) {
      TellTwins(p, 1);
      __syncwarp();
    } else {
      PushFirstChunk(p);
      __syncwarp();
    }
  }
  if (warp < 4) {
    cutlass::arch::warpgroup_reg_dealloc<88>();
    if (warp == 0) {
      S::Base::Produce(p, shared, ring);
    } else if (GathersInput(p)) {
      PushLaterChunks(p);
    }
    if (threadIdx.x == 3 * kWarp && !alone) p.flags[p.team.rank]->epoch.Leave(gridDim.x);
    __syncwarp();
    S::Relay(p);
    if (blockIdx.x == 0 && warp == 0) CompareTerms(p);
  } else {
    cutlass::arch::warpgroup_reg_alloc<208>();
    S::Consume(p, ring, warp / 4 - 1);
    S::Relay(p);
  }
  // A block must outlive its partner's last arrivals at its barriers.
  if (kCluster > 1) cute::cluster_sync();
}

}  // namespace moe::cuda::hopper
