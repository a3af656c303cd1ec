// The grouped product on Hopper: one persistent, warp-specialised kernel, made from a loader of
// token rows and an epilogue.
//
// The weights take WGMMA's fixed 64-row side and the tokens its N side, which is chosen anew for
// each tile. So a tile costs what its rows cost, whether an expert has three or three thousand, and
// no expert is padded.
//
// Warpgroup 0 walks the tiles and loads; it tells the others of each tile through its first stage.
// Warpgroups 1 and 2 each multiply 64 rows of weights by the same tokens.

#include <cutlass/arch/reg_reconfig.h>

#include <algorithm>

#include "ops/cuda/kernels/hopper/loaders.cuh"
#include "ops/cuda/kernels/launch.cuh"

namespace moe::cuda {
namespace hopper {
namespace {

constexpr int kConsumers = 2;
constexpr int kThreads = (1 + kConsumers) * kWarpgroup;

constexpr int kWeightBytes = kWeightRows * StageTile::kRowBytes;

constexpr int kStageBytes = kWeightBytes + kMaxN * StageTile::kRowBytes;

struct Shared {
  char ring[kStages * kStageBytes];  // Each stage holds weights, then tokens.
  char staging[kConsumers * TileWriter<Plain>::kStagingBytes];
  StageBarriers barriers;
  Tile tiles[kStages];
};

struct Product {
  CUtensorMap weights;
  CUtensorMap results;
  TokenSource tokens;
  const int32_t* offsets;
  int experts;
  int column_tiles;
};

template <typename Loader, typename Epilogue>
__device__ __forceinline__ void Produce(const Product& p, Shared& shared,
                                        Ring<Loader::kCluster> ring) {
  using Barrier = cutlass::arch::ClusterTransactionBarrier;
  using Hint = cute::TMA::CacheHintSm90;
  constexpr int kCluster = Loader::kCluster;
  TileScheduler scheduler(p.offsets, p.experts, kMaxN, CeilDiv(p.column_tiles, kCluster),
                          blockIdx.x / kCluster, gridDim.x / kCluster);
  Loader loader(p.tokens);
  for (Tile tile = scheduler.Next(); tile.rows.count > 0; tile = scheduler.Next()) {
    tile.column_tile = tile.column_tile * kCluster + blockIdx.x % kCluster;
    const auto hint = static_cast<uint64_t>(scheduler.weights_read_once() ? Hint::EVICT_FIRST
                                                                          : Hint::EVICT_NORMAL);
    loader.Begin(tile.rows);
    for (int k = 0; k < p.tokens.depth; k += kDepthStep, ring.Advance()) {
      char* stage = shared.ring + ring.stage() * kStageBytes;
      ring.AwaitEmpty();
      if (threadIdx.x == 0) {
        if (k == 0) shared.tiles[ring.stage()] = tile;
        Barrier::arrive_and_expect_tx(ring.full(), kWeightBytes + loader.announced_bytes());
        Epilogue::LoadWeights(p.weights, ring.full(), hint, stage, k, tile);
      }
      loader.Load(stage + kWeightBytes, k, ring.full());
      __syncwarp();
    }
  }

  // An empty tile sends the consumers home.
  ring.AwaitEmpty();
  if (threadIdx.x == 0) {
    shared.tiles[ring.stage()] = {};
    Barrier::arrive(ring.full());
  }
  if (Loader::kArrivals > 0) {
    Barrier::arrive(ring.full());
    asm volatile("cp.async.wait_all;" ::: "memory");
  }
}

// The first stage is already full. A stage is let go once the batch after its own is under way.
template <int N, typename Loader>
__device__ __forceinline__ void Multiply(Sums<N>& sums, const Product& p, Shared& shared,
                                         Ring<Loader::kCluster>& ring, int warpgroup) {
  const auto start = [&](bool accumulate) {
    // cp.async writes through another proxy than the one by which WGMMA reads.
    if (Loader::kArrivals > 0) cutlass::arch::fence_view_async_shared();
    const int stage = ring.stage();
    const StageTile tile{Uniform(SharedAddress(shared.ring) + stage * kStageBytes)};
    StartProduct<N>(sums, tile.From(64 * warpgroup), tile.From(kWeightRows), accumulate);
    ring.Advance();
    return stage;
  };
  int busy = start(false);
#pragma unroll 1
  for (int k = kDepthStep; k < p.tokens.depth; k += kDepthStep) {
    ring.AwaitFull();
    const int next = start(true);
    cute::warpgroup_wait<1>();
    ring.Release(busy);
    busy = next;
  }
  FinishProducts<N>(sums);
  ring.Release(busy);
}

template <typename Loader, typename Epilogue>
__device__ __forceinline__ void Consume(const Product& p, Shared& shared,
                                        Ring<Loader::kCluster> ring, int warpgroup) {
  TileWriter<Epilogue> writer(p.results, shared.staging, warpgroup);

  while (true) {
    ring.AwaitFull();
    const Tile tile = shared.tiles[ring.stage()];
    const int rows = Uniform(tile.rows.count);
    if (rows == 0) break;
    WithN(rows, [&]<int N>(std::integral_constant<int, N>) {
      Sums<N> sums;  // The first product overwrites them.
      Multiply<N, Loader>(sums, p, shared, ring, warpgroup);
      writer.template Write<N>(sums, tile);
    });
  }
  writer.Drain();
}

template <typename Loader, typename Epilogue>
__global__ void __launch_bounds__(kThreads, 1)
    GroupedGemmKernel(const __grid_constant__ Product p) {
  extern __shared__ __align__(1024) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const Ring<Loader::kCluster> ring(shared.barriers);
  if (threadIdx.x == 0) {
    cute::prefetch_tma_descriptor(&p.weights);
    cute::prefetch_tma_descriptor(&p.results);
    ring.Initialise(1 + Loader::kArrivals, kConsumers * kWarpgroup / kWarp);
  }
  Loader::kCluster > 1 ? cute::cluster_sync() : __syncthreads();
  AwaitPreviousKernel();

  const int warpgroup = Uniform(threadIdx.x / kWarpgroup);
  if (warpgroup == 0) {
    cutlass::arch::warpgroup_reg_dealloc<72>();
    if (threadIdx.x < Loader::kThreads) Produce<Loader, Epilogue>(p, shared, ring);
  } else {
    cutlass::arch::warpgroup_reg_alloc<216>();
    Consume<Loader, Epilogue>(p, shared, ring, warpgroup - 1);
  }
  // A block must outlive its partner's last arrivals at its barriers.
  if (Loader::kCluster > 1) cute::cluster_sync();
}

template <typename Epilogue>
cudaError_t LaunchProduct(const Queue& queue, const Call& call, bool paired) {
  const Tensor& x = call.inputs[0];
  const Tensor& weights = call.inputs[1];
  const Tensor& sources = call.inputs[3];
  const Tensor& y = call.outputs[0];
  const int64_t rows = y.dims[0];
  if (rows == 0) return cudaSuccess;

  Product p{.tokens = {.x = x.as<bf16>(),
                       .sources = sources.as<int32_t>(),
                       .depth = static_cast<int>(x.dims[1])},
            .offsets = call.inputs[2].as<int32_t>(),
            .experts = static_cast<int>(weights.dims[0]),
            .column_tiles = static_cast<int>(CeilDiv(weights.dims[1], kWeightRows))};

  if (const cudaError_t error = Epilogue::EncodeWeights(p.weights, weights)) return error;
  if (const cudaError_t error = EncodeRaggedStoreMap(p.results, y.data, rows, y.dims[1],
                                                     kChunkTokens<Epilogue>, Epilogue::kColumns))
    return error;

  const auto launch = [&]<typename Loader>(std::type_identity<Loader>) {
    const int64_t tiles =
        MostTiles(rows, p.experts, kMaxN) * CeilDiv(p.column_tiles, Loader::kCluster);
    const int64_t workers = std::min<int64_t>(tiles, queue.multiprocessors() / Loader::kCluster);
    return Launch(GroupedGemmKernel<Loader, Epilogue>, queue,
                  {dim3(workers * Loader::kCluster), kThreads, sizeof(Shared), Loader::kCluster},
                  p);
  };
  if constexpr (std::is_same_v<Epilogue, Swiglu>) {
    if (sources.present()) return launch(std::type_identity<GatheredRows>());
  }
  if (const cudaError_t error =
          EncodeMap(p.tokens.map, x.data,
                    {{x.dims[1], 1, kDepthStep}, {rows, x.dims[1], OrderedRows<1>::kBoxRows}}))
    return error;
  return paired && p.column_tiles > 1 ? launch(std::type_identity<OrderedRows<2>>())
                                      : launch(std::type_identity<OrderedRows<1>>());
}

}  // namespace
}  // namespace hopper

cudaError_t HopperGroupedGemm(const Queue& queue, const Call& call, bool paired) {
  return hopper::LaunchProduct<hopper::Plain>(queue, call, paired);
}

cudaError_t HopperGroupedSwiglu(const Queue& queue, const Call& call, bool paired) {
  return hopper::LaunchProduct<hopper::Swiglu>(queue, call, paired);
}

}  // namespace moe::cuda
