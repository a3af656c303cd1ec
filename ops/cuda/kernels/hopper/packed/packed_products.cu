// The experts' products with packed weights. The ring, the main loop and the epilogues are those of
// the bf16 kernel; only the loading warpgroup knows of the codes.

#include "ops/cuda/kernels/hopper/biased_epilogue.cuh"
#include "ops/cuda/kernels/hopper/kernel.cuh"
#include "ops/cuda/kernels/hopper/packed/widener.cuh"
#include "ops/cuda/kernels/packed/launchers.h"

namespace moe::cuda::hopper {
namespace {

constexpr int kPair = 2;
using Tokens = OrderedRows<kPair>;
using Barrier = Ring<kPair>::Barrier;

// To the consumers, weights that threads have written are like any that were gathered.
struct WidenedRows {
  static constexpr auto kMajor = gmma::Major::K;
  static constexpr bool kGathers = true;
};

// One thread announces the tokens' bytes, and each warp arrives when it has written its weights.
constexpr int kPackedArrivals = 1 + kWarpgroup / kWarp;

template <typename Weights>
__device__ __forceinline__ void LoadTile(const PackedProduct& p, const Tile& tile, const Tile& next,
                                         Shared& shared, Ring<kPair>& ring) {
  // Starting the copies takes as long as widening a step, so each warp does it for one stage.
  static_assert(kStages == kWarpgroup / kWarp);
  const int own_stage = Uniform(WarpIndex());
  const Weights weights(p, tile, next);
  const auto fill = [&](const typename Weights::Batch& batch, int index, int k) {
    char* stage = shared.ring[ring.stage()];
    ring.AwaitEmpty();
    if (ring.stage() == own_stage && cute::elect_one_sync()) {
      if (k == 0) shared.tiles[ring.stage()] = tile;
      Barrier::arrive_and_expect_tx(ring.full(), Tokens::AnnouncedBytes(tile));
      Tokens().Load(p, tile, k, stage + kLeftBytes, ring.full());
      weights.Prefetch(tile, next, k);
    }
    __syncwarp();
    Weights::Write(batch, index, stage);
    __syncwarp();
    if (LaneIndex() == 0) Barrier::arrive(ring.full());
    ring.Advance();
  };
  // Waiting for one load means waiting for all, so the next batch sets out once this one is here.
  constexpr int kBatchDepth = Weights::kBatchSteps * kDepthStep;
  typename Weights::Batch coming;
  weights.Fetch(coming, 0);
#pragma unroll 1
  for (int k = 0; k < p.depth; k += kBatchDepth) {
    const typename Weights::Batch batch = coming;
    if (k + kBatchDepth < p.depth) weights.Fetch(coming, k + kBatchDepth);
#pragma unroll
    for (int i = 0; i < Weights::kBatchSteps; ++i) {
      if (i == 0 || k + i * kDepthStep < p.depth) fill(batch, i, k + i * kDepthStep);
    }
  }
}

template <typename Weights>
__device__ __forceinline__ void LoadTiles(const PackedProduct& p, Shared& shared,
                                          Ring<kPair> ring) {
  RaggedRows<kPair> scheduler(p);
  for (Tile tile = UniformTile(scheduler.Next()); tile.rows.count > 0;) {
    const Tile next = UniformTile(scheduler.Next());
    LoadTile<Weights>(p, tile, next, shared, ring);
    tile = next;
  }
  // An empty tile sends the consumers home.
  ring.AwaitEmpty();
  if (threadIdx.x == 0) shared.tiles[ring.stage()] = {};
  if (threadIdx.x == 0) Barrier::arrive(ring.full());
  if (LaneIndex() == 0) Barrier::arrive(ring.full());
}

template <typename Left, typename Result>
__global__ void __launch_bounds__(kThreads, 1)
    PackedGemmKernel(const __grid_constant__ PackedProduct p) {
  extern __shared__ __align__(1024) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const Ring<kPair> ring(shared.barriers);
  if (threadIdx.x == 0) ring.Initialise(kPackedArrivals, kConsumers * kWarpgroup / kWarp);
  cute::cluster_sync();
  AwaitPreviousKernel();

  if (const int warpgroup = Uniform(threadIdx.x / kWarpgroup); warpgroup == 0) {
    cutlass::arch::warpgroup_reg_dealloc<120>();
    WithPacking(p.packing,
                [&](auto constant) { LoadTiles<Widener<constant(), Left>>(p, shared, ring); });
  } else {
    cutlass::arch::warpgroup_reg_alloc<192>();
    using Epilogue = StoreBf16<Biased<Result>>;
    Stages<RaggedRows, WidenedRows, Tokens, Epilogue>::Consume(p, shared, ring, warpgroup - 1);
  }
  cute::cluster_sync();  // A block must outlive its partner's last arrivals at its barriers.
}

// `scales` is the index of that operand, which the bias follows.
template <typename Left, typename Result>
cudaError_t LaunchPacked(const Queue& queue, const Call& call, int scales, Packing packing,
                         const Glu& glu = {}) {
  const Dims& y = call.outputs[0].dims;
  if (y[0] == 0) return cudaSuccess;
  Tensor codes = call.inputs[1];
  codes.dims[2] /= sizeof(bf16);

  PackedProduct p{{.offsets = call.inputs[2].as<int32_t>(),
                   .experts = static_cast<int>(codes.dims[0]),
                   .bias = call.inputs[scales + 1].as<float>(),
                   .glu = glu},
                  PackedWeights::Of(call, 1, scales, scales + 1),
                  packing};
  cudaError_t error = Left::Encode(p, codes);
  if (error == cudaSuccess) error = Tokens::Encode(p, call.inputs[0]);
  if (error == cudaSuccess)
    error = EncodeResult<Result>(p.results[0], call.outputs[0].as<bf16>(), y[0], y[1], y[1]);
  if (error != cudaSuccess) return error;
  const int64_t pairs = std::min<int64_t>(RaggedRows<kPair>::MostTurns(p, y[0]),
                                          std::max(queue.multiprocessors() / kPair, 1));
  return Launch(PackedGemmKernel<Left, Result>, queue,
                {dim3(pairs * kPair), kThreads, sizeof(Shared), kPair}, p);
}

}  // namespace
}  // namespace moe::cuda::hopper

namespace moe::cuda {

cudaError_t HopperPackedGemm(const Queue& queue, const Call& call, Packing packing) {
  return hopper::LaunchPacked<hopper::WeightRows, hopper::Plain>(queue, call, 3, packing);
}

cudaError_t HopperPackedSwiglu(const Queue& queue, const Call& call, Packing packing,
                               const Glu& glu) {
  return hopper::LaunchPacked<hopper::GateAndUpRows, hopper::Swiglu>(queue, call, 4, packing, glu);
}

}  // namespace moe::cuda
