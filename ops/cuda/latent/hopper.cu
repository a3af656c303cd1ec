// paged_latent_attention on Hopper, where a warpgroup holds each half of the results.

#include "ops/cuda/kernels/attention/flash/wgmma_cores.cuh"
#include "ops/cuda/latent/flash.cuh"

namespace moe::cuda {
namespace {

struct HopperDesign {
  using Cores = flash::WgmmaCores;
  static constexpr int kQueries = kHopperLatentQueries, kKeys = 64, kStages = 2;
  static __device__ void Publish() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
};

}  // namespace

cudaError_t HopperLatentAttention(const Queue& queue, const Call& call, float scale, int splits) {
  return latent::LaunchAttention<HopperDesign>(queue, call, scale, splits);
}

}  // namespace moe::cuda
