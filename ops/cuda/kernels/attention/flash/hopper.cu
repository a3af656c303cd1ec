// Attention over packed rows on Hopper: the tilings.

#include "ops/cuda/kernels/attention/flash/hopper_kernel.cuh"
#include "ops/cuda/kernels/attention/flash/launches.cuh"
#include "ops/cuda/kernels/attention/flash/wgmma_cores.cuh"

namespace moe::cuda {
namespace flash {
namespace {

template <Tiling kForward, Tiling kByQuery, Tiling kByKey>
struct HopperPasses {
  using Forward = ForwardPass<WgmmaCores, kForward>;
  using ByQuery = QueryGradientPass<WgmmaCores, kByQuery>;
  using ByKey = KeyGradientPass<WgmmaCores, kByKey>;
};

// The exponentials take about as long as the products, and it takes three bands to hide them.
using HeadsOf64 = HopperPasses<
    Tiling{.head_size = 64, .bands = 3, .step_rows = 128, .stages = 4, .own_stages = 2},
    Tiling{.head_size = 64, .bands = 3, .step_rows = 64, .stages = 6, .own_in_registers = true},
    Tiling{.head_size = 64, .bands = 3, .step_rows = 64, .stages = 6, .own_stages = 2}>;

using HeadsOf128 = HopperPasses<
    Tiling{.head_size = 128, .bands = 2, .step_rows = 128, .stages = 3, .own_in_registers = true},
    Tiling{.head_size = 128, .bands = 2, .step_rows = 64, .stages = 4, .own_in_registers = true},
    Tiling{.head_size = 128, .bands = 2, .step_rows = 64, .stages = 4}>;

// DeepSeek's. A key's two gradients leave registers for the scores of only 32 queries.
using HeadsOf192 = HopperPasses<
    Tiling{.head_size = 192, .value_size = 128, .bands = 2, .step_rows = 128, .stages = 2},
    Tiling{.head_size = 192, .value_size = 128, .bands = 2, .step_rows = 64, .stages = 2},
    Tiling{.head_size = 192, .value_size = 128, .bands = 2, .step_rows = 32, .stages = 6}>;

using HopperSizes = BySize<HopperLauncher, HeadsOf64, HeadsOf128, HeadsOf192>;

}  // namespace
}  // namespace flash

cudaError_t HopperAttention(const Queue& queue, const Call& call, const AttentionOptions& options,
                            int head_size) {
  return flash::HopperSizes::Forward(queue, call, options, head_size);
}

cudaError_t HopperAttentionGrad(const Queue& queue, const Call& call,
                                const AttentionOptions& options, int head_size) {
  return flash::HopperSizes::Backward(queue, call, options, head_size);
}

}  // namespace moe::cuda
