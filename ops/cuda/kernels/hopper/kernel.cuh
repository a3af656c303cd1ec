#pragma once

// Every grouped product on Hopper is this one persistent, warp-specialised kernel, made from a
// scheduler, a loader for each operand and an epilogue.
//
// In the forward pass the weights take WGMMA's fixed 64-row side and the tokens its N side, which
// is chosen anew for each tile. So a tile costs what its rows cost, whether an expert has three or
// three thousand, and no expert is padded.
//
// Warpgroup 0 walks the tiles and loads; it tells the others of each tile through its first stage.
// Warpgroups 1 and 2 each multiply half of the left operand by the whole of the right. Between
// the steps of one tile's product they finish the epilogue of the tile before.

#include <cutlass/arch/reg_reconfig.h>

#include <climits>

#include "ops/cuda/kernels/hopper/dealer.cuh"
#include "ops/cuda/kernels/hopper/epilogues.cuh"
#include "ops/cuda/kernels/hopper/gate.cuh"
#include "ops/cuda/kernels/hopper/staging.cuh"
#include "ops/cuda/kernels/hopper/tile_scheduler.cuh"
#include "ops/cuda/kernels/launch.cuh"

namespace moe::cuda::hopper {

inline constexpr int kConsumers = 2;
inline constexpr int kThreads = (1 + kConsumers) * kWarpgroup;
inline constexpr int kLeftBytes = kTileColumns * StageTile::kRowBytes;
inline constexpr int kStageBytes = kLeftBytes + kMaxN * StageTile::kRowBytes;

struct Shared {
  char ring[kStages][kStageBytes];  // Each stage holds the left operand, then the right.
  char staging[kConsumers][EpilogueBase::kStagingBytes];
  StageBarriers barriers;
  Tile tiles[kStages];
  DealtTurns turns;
  volatile int front;  // See StageRows.
};

template <template <int> class AnyScheduler, typename Left, typename Right, typename Epilogue>
struct Stages {
  static constexpr int kCluster = Right::kCluster;
  static constexpr bool kGathers = Left::kGathers || Right::kGathers;
  static constexpr int kLoadingWarps = kGathers ? kWarpgroup / kWarp : 1;
  // One thread announces TMA's bytes, and each that gathers arrives when its copies have landed.
  static constexpr int kArrivals = 1 + (kGathers ? kWarpgroup : 0);
  using Scheduler = AnyScheduler<kCluster>;
  static constexpr bool kMayStage = std::is_same_v<Right, StagedRows>;
  static constexpr bool kMayDeal = requires(Scheduler scheduler) { scheduler.SkipTo(0); };
  using Barrier = cutlass::arch::ClusterTransactionBarrier;

  static __device__ __forceinline__ void Produce(const Product& p, Shared& shared,
                                                 Ring<kCluster> ring) {
    Scheduler scheduler(p);
    Dealer<kCluster> dealer(p.drawn_turns, shared.turns);
    const bool dealt = kMayDeal && p.drawn_turns != nullptr;
    [[maybe_unused]] Left left;
    Right right;
    // The experts whose rows are known to have arrived.
    [[maybe_unused]] int arrived = p.gate.word != nullptr ? 0 : moe::Gate::kOpen;
    const bool first_warp = Uniform(WarpIndex()) == 0;
    while (true) {
      const Tile tile = UniformTile(scheduler.Next());
      if (tile.rows.count == 0) break;
      if constexpr (Right::kGathers) {
        if (tile.expert >= arrived) arrived = AwaitExpert(p.gate, tile.expert);
      }
      if (kMayStage && threadIdx.x == 0)
        shared.front = max(shared.front, tile.rows.first + tile.rows.count);
      if constexpr (Left::kGathers) left.Begin(p, tile);
      right.Begin(p, tile);
      for (int k = 0; k < max(tile.depth.count, 1); k += kDepthStep, ring.Advance()) {
        if (dealt && k + kDepthStep >= tile.depth.count) dealer.Draw();
        char* stage = shared.ring[ring.stage()];
        ring.AwaitEmpty();
        if constexpr (Left::kGathers) left.Load(p, tile, k, stage);
        if (first_warp && cute::elect_one_sync()) {
          if (k == 0) shared.tiles[ring.stage()] = tile;
          Barrier::arrive_and_expect_tx(
              ring.full(), (Left::kGathers ? 0 : kLeftBytes) + Right::AnnouncedBytes(tile));
          if constexpr (!Left::kGathers) Left::Load(p, tile, k, stage, ring.full());
          if constexpr (!Right::kGathers) right.Load(p, tile, k, stage + kLeftBytes, ring.full());
        }
        __syncwarp();
        if constexpr (Right::kGathers) right.Load(p, tile, k, stage + kLeftBytes);
        if (kGathers) cutlass::arch::cpasync_barrier_arrive_noinc(ring.full());
      }
      if constexpr (kMayDeal) {
        if (dealt) scheduler.SkipTo(dealer.Take());
      }
    }
    if (kMayStage && threadIdx.x == 0) shared.front = INT_MAX;

    // An empty tile sends the consumers home.
    ring.AwaitEmpty();
    if (threadIdx.x == 0) {
      shared.tiles[ring.stage()] = {};
      Barrier::arrive(ring.full());
    }
    if (kGathers) {
      Barrier::arrive(ring.full());
      asm volatile("cp.async.wait_all;" ::: "memory");
    }
  }

  // The first stage is already full. A warpgroup lets a stage go before it waits for the next, so
  // that the whole ring can be in flight. The other warpgroup keeps the tensor cores busy
  // meanwhile.
  template <int N, typename Meanwhile>
  static __device__ __forceinline__ void Multiply(Sums<N>& sums, int steps, Shared& shared,
                                                  Ring<kCluster>& ring, int warpgroup,
                                                  Meanwhile meanwhile) {
    const auto start = [&](bool accumulate) {
      // cp.async writes through another proxy than the one by which WGMMA reads.
      if (kGathers) cutlass::arch::fence_view_async_shared();
      const StageTile tile{Uniform(SharedAddress(shared.ring) + ring.stage() * kStageBytes)};
      StartProduct<N, Left::kMajor, Right::kMajor>(sums, tile.From(64 * warpgroup),
                                                   tile.From(kTileColumns), accumulate);
    };
    const auto release = [&] {
      ring.Release(ring.stage());
      ring.Advance();
    };
    start(false);
#pragma unroll 1
    for (int steps_left = steps - 2; steps_left >= 0; --steps_left) {
      meanwhile(steps_left);
      cute::warpgroup_wait<0>();
      release();
      ring.AwaitFull();
      start(true);
    }
    FinishProducts<N>(sums);
    release();
  }

  static __device__ __forceinline__ void Consume(const Product& p, Shared& shared,
                                                 Ring<kCluster> ring, int warpgroup) {
    Epilogue epilogue(shared.staging[warpgroup], warpgroup);
    while (true) {
      // A loader that gathers may be standing at a gate.
      Right::kGathers ? ring.AwaitFullPatiently() : ring.AwaitFull();
      const Tile tile = shared.tiles[ring.stage()];
      const int rows = Uniform(tile.rows.count);
      if (rows == 0) break;
      const int steps = CeilDiv(Uniform(tile.depth.count), kDepthStep);
      epilogue.Begin(p, steps);
      WithN<Scheduler::kLeastN>(rows, [&]<int N>(std::integral_constant<int, N>) {
        Sums<N> sums;  // The first product overwrites them.
        Multiply<N>(sums, steps, shared, ring, warpgroup,
                    [&](int steps_left) { epilogue.Meanwhile(p, tile, steps_left); });
        epilogue.template Write<N>(p, sums, tile);
      });
    }
    epilogue.Drain(p);
  }
};

template <template <int> class Scheduler, typename Left, typename Right, typename Epilogue>
__global__ void __launch_bounds__(kThreads, 1)
    GroupedGemmKernel(const __grid_constant__ Product p) {
  using S = Stages<Scheduler, Left, Right, Epilogue>;
  extern __shared__ __align__(1024) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const Ring<S::kCluster> ring(shared.barriers);
  if (threadIdx.x == 0) {
    cute::prefetch_tma_descriptor(Left::kGathers ? &p.right : &p.left);
    shared.turns = {};
    shared.front = 0;
    ring.Initialise(S::kArrivals, kConsumers * kWarpgroup / kWarp);
  }
  if (threadIdx.x == kWarp) PrefetchFirstWeights(p);
  S::kCluster > 1 ? cute::cluster_sync() : __syncthreads();
  AwaitPreviousKernel();

  const int warpgroup = Uniform(threadIdx.x / kWarpgroup);
  if (warpgroup == 0) {
    cutlass::arch::warpgroup_reg_dealloc<72>();
    if (Uniform(WarpIndex()) < S::kLoadingWarps) {
      S::Produce(p, shared, ring);
    } else if (S::kMayStage && p.staging.rows != nullptr) {
      StageRows(p, shared.front);
    }
  } else {
    cutlass::arch::warpgroup_reg_alloc<216>();
    S::Consume(p, shared, ring, warpgroup - 1);
  }
  // A block must outlive its partner's last arrivals at its barriers.
  if (S::kCluster > 1) cute::cluster_sync();
}

}  // namespace moe::cuda::hopper
