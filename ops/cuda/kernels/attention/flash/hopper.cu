// Attention over packed rows on Hopper: the tilings.

#include <span>

#include "ops/cuda/kernels/attention/flash/hopper_kernel.cuh"
#include "ops/cuda/kernels/attention/flash/launches.cuh"
#include "ops/cuda/kernels/attention/flash/wgmma_cores.cuh"

namespace moe::cuda {
namespace flash {
namespace {

// The maps end at the last live row, so the others read as zeros.
struct PackedSource {
  CUtensorMap own[3];
  CUtensorMap streamed[2];

  template <int kRows>
  __device__ __forceinline__ void LoadStreamed(int operand, const TileSteps& tile, int row,
                                               int head, int size, char* target,
                                               uint64_t* barrier) const {
    LoadHead<kRows>(streamed[operand], {0, tile.end_row, row}, head, size, target, barrier);
  }
};

struct HopperLauncher {
  template <typename Pass>
  static cudaError_t Run(const Queue& queue, const Operands& p, int64_t items,
                         std::span<const Tensor> own, std::span<const Tensor> streamed) {
    constexpr Tiling kT = Pass::kTiling;
    const auto encode = [](CUtensorMap* map, std::span<const Tensor> tensors, int box_rows) {
      for (const Tensor& x : tensors) {
        if (const cudaError_t error = EncodeHeads(*map++, x, box_rows)) return error;
      }
      return cudaSuccess;
    };
    PackedSource source{};
    if (const cudaError_t error = encode(source.own, own, kT.tile_rows())) return error;
    if (const cudaError_t error = encode(source.streamed, streamed, kT.step_rows)) return error;
    return LaunchOnHopper<Pass>(queue, p, source, items);
  }
};

template <Tiling kForward, Tiling kByQuery, Tiling kByKey>
struct HopperPasses {
  using Forward = ForwardPass<WgmmaCores, kForward>;
  using ByQuery = QueryGradientPass<WgmmaCores, kByQuery>;
  using ByKey = KeyGradientPass<WgmmaCores, kByKey>;
};

using HeadsOf64 = HopperPasses<
    kForwardOf64,
    Tiling{.head_size = 64, .bands = 3, .step_rows = 64, .stages = 6, .own_in_registers = true},
    Tiling{.head_size = 64, .bands = 3, .step_rows = 64, .stages = 6, .own_stages = 2}>;

using HeadsOf128 = HopperPasses<
    kForwardOf128,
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
