// paged_latent_attention on the tensor cores of sm_80, and the merge of its splits on any GPU.

#include "ops/cuda/kernels/attention/flash/mma_cores.cuh"
#include "ops/cuda/latent/flash.cuh"

namespace moe::cuda {
namespace latent {
namespace {

struct MmaDesign {
  using Cores = flash::MmaCores;
  static constexpr int kQueries = kMmaLatentQueries, kKeys = 16, kStages = 3;
  static __device__ void Publish() {}
};
static_assert(Block<MmaDesign>::kSharedBytes <= 99 * 1024, "the most that a block has on sm_86");

// A block takes a query, and a thread two of its columns.
__global__ void __launch_bounds__(kHalf) MergeKernel(const __grid_constant__ Arguments a) {
  static_assert(kMaxLatentSplits == 2 * kWarp);
  AwaitPreviousKernel();
  const int64_t query = blockIdx.x;
  if (query >= a.rows.Live() * a.heads) return;
  const auto log_total = [&](int split) {
    return split < a.splits ? a.partial_totals[query * a.splits + split] : -INFINITY;
  };
  const float2 logs{log_total(LaneIndex()), log_total(kWarp + LaneIndex())};
  const float largest = WarpReduce<Largest>(fmaxf(logs.x, logs.y));
  const float2 shares{exp2f(logs.x - largest), exp2f(logs.y - largest)};
  const float total = WarpReduce<Sum>(shares.x + shares.y);
  // Only the leading splits have keys.
  const int used = WarpReduce<Largest>(logs.y != -INFINITY   ? kWarp + LaneIndex() + 1
                                       : logs.x != -INFINITY ? LaneIndex() + 1
                                                             : 0);

  const auto* parts = reinterpret_cast<const float2*>(a.partial_results) + query * a.splits * kHalf;
  float2 sum{};
#pragma unroll 8
  for (int split = 0; split < used; ++split) {
    const float share = __shfl_sync(kAllLanes, split < kWarp ? shares.x : shares.y, split % kWarp);
    const float2 part = parts[split * kHalf + threadIdx.x];
    sum = {fmaf(share, part.x, sum.x), fmaf(share, part.y, sum.y)};
  }
  reinterpret_cast<uint32_t*>(a.out)[query * kHalf + threadIdx.x] =
      PackBf16(sum.x / total, sum.y / total);
}

}  // namespace

cudaError_t MergeSplits(const Queue& queue, const Arguments& a) {
  return Launch(MergeKernel, queue, {dim3(a.rows.bound * a.heads), kHalf}, a);
}

}  // namespace latent

cudaError_t MmaLatentAttention(const Queue& queue, const Call& call, float scale, int splits) {
  return latent::LaunchAttention<latent::MmaDesign>(queue, call, scale, splits);
}

}  // namespace moe::cuda
