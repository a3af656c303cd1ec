// packed_gemm for any type and size, in plain f32 arithmetic.

#include "ops/cuda/kernels/groups.cuh"
#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/kernels/packed/codes.cuh"
#include "ops/cuda/kernels/packed/launchers.h"
#include "ops/cuda/kernels/tiled_product.cuh"

namespace moe::cuda {
namespace {

// Like a Panel of rows. The depth is whole groups, so only the lines have an edge.
struct PackedPanel {
  Packing packing;
  const uint8_t* codes;
  const uint8_t* scales;
  int64_t first_row;  // Counted through all experts.
  int lines;

  __device__ void Stage(int first, int depth, float (&tile)[kSide][kTile + 1]) const {
    const int step = threadIdx.x % kSide;
    for (int line = threadIdx.x / kSide; line < kTile; line += kSide) {
      const int64_t index = (first_row + min(line, lines - 1)) * depth + first + step;
      tile[step][line] = ValueOfCode(packing, codes, index) *
                         __uint_as_float(BitsOfScale(packing, scales, index / kPackedGroup));
    }
  }
};

template <typename T>
__global__ void __launch_bounds__(kSide* kSide)
    PackedProductKernel(const void* x, PackedWeights weights, Packing packing,
                        const int32_t* offsets, void* y, int experts, int depth) {
  AwaitPreviousKernel();
  const int across = CeilDiv(weights.rows, kTile);
  const int first_output = blockIdx.x % across * kTile;
  Group expert;
  if (!GroupCursor(ExpertRows{offsets}, experts, kTile).Seek(blockIdx.x / across, expert)) return;
  const auto [first, count] = expert.RowsOf(blockIdx.x / across, kTile);

  const PackedPanel panel{packing, reinterpret_cast<const uint8_t*>(weights.codes), weights.scales,
                          int64_t{expert.index} * weights.rows + first_output,
                          weights.rows - first_output};
  T* const results = static_cast<T*>(y) + int64_t{first} * weights.rows + first_output;
  MultiplyPanels(Panel<T, false>::Of(static_cast<const T*>(x), depth, first, first + count), panel,
                 depth, [&](int64_t row, int column, float sum) {
                   results[row * weights.rows + column] =
                       sum + weights.Bias(expert.index, first_output + column);
                 });
}

}  // namespace

cudaError_t PortablePackedGemm(const Queue& queue, const Call& call, Packing packing) {
  const Tensor& x = call.inputs[0];
  const PackedWeights weights = PackedWeights::Of(call, 1, 3, 4);
  const int experts = call.inputs[1].dims[0];
  const dim3 grid(MostTiles(x.dims[0], experts, kTile) * CeilDiv(weights.rows, kTile));
  return Launch(x.dtype == DType::kF32 ? PackedProductKernel<float> : PackedProductKernel<bf16>,
                queue, {grid, kSide * kSide}, x.data, weights, packing,
                call.inputs[2].as<int32_t>(), call.outputs[0].data, experts,
                static_cast<int>(x.dims[1]));
}

}  // namespace moe::cuda
