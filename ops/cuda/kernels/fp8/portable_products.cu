// scaled_gemm and scaled_weight_grad of any size, in plain f32 arithmetic.

#include "ops/cuda/kernels/fp8/codes.cuh"
#include "ops/cuda/kernels/fp8/launchers.h"
#include "ops/cuda/kernels/groups.cuh"
#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/kernels/tiled_product.cuh"

namespace moe::cuda {
namespace {

static_assert(kScaleBlock % kTile == 0, "a tile of weights lies in one row of blocks");

struct Quantised {
  const uint8_t* codes;
  const float* scales;
  DType format;

  static Quantised Of(const Call& call, int operand) {
    const auto& in = call.inputs;
    return {in[operand].as<uint8_t>(), in[3 + operand].as<float>(), in[operand].dtype};
  }
  __device__ Quantised From(int64_t code, int64_t scale) const {
    return {codes + code, scales + scale, format};
  }
};

// Like a Panel of rows, of codes times scales.
struct ScaledPanel {
  struct Strides {
    int64_t line, block;
  };
  Quantised start;
  Strides codes, scales;
  int lines;

  __device__ void Stage(int first, int depth, float (&tile)[kSide][kTile + 1]) const {
    for (int i = threadIdx.x; i < kSide * kTile; i += kSide * kSide) {
      const int step = i % kSide, line = i / kSide;
      const int k = first + step, block = k / kScaleBlock;
      float value = 0;
      if (k < depth && line < lines) {
        const uint8_t code = start.codes[line * codes.line + block * codes.block + k % kScaleBlock];
        value = ValueOfCode(code, start.format) *
                start.scales[line * scales.line + block * scales.block];
      }
      tile[step][line] = value;
    }
  }
};

struct ScaledProduct {
  Quantised a, b;
  const int32_t* offsets;
  void* result;
  int experts;
  int outputs, inputs;  // Of an expert's weights.
};

template <typename Out>
__global__ void __launch_bounds__(kSide* kSide) ScaledGemmKernel(ScaledProduct p) {
  AwaitPreviousKernel();
  const int across = CeilDiv(p.outputs, kTile);
  const int tile = blockIdx.x / across;
  Group group;
  if (!GroupCursor(ExpertRows{p.offsets}, p.experts, kTile).Seek(tile, group)) return;
  const RowSpan rows = group.RowsOf(tile, kTile);
  const int first = blockIdx.x % across * kTile;
  const int64_t expert = group.index, depth = p.inputs, blocks = ScaleBlocks(depth);

  const ScaledPanel x{p.a.From(rows.first * depth, rows.first * blocks),
                      {depth, kScaleBlock},
                      {blocks, 1},
                      rows.count};
  const ScaledPanel weights{
      p.b.From((expert * p.outputs + first) * depth,
               (expert * ScaleBlocks(p.outputs) + first / kScaleBlock) * blocks),
      {depth, kScaleBlock},
      {0, 1},
      p.outputs - first};
  MultiplyPanels(x, weights, p.inputs, [&](int row, int column, float sum) {
    static_cast<Out*>(p.result)[int64_t{rows.first + row} * p.outputs + first + column] = sum;
  });
}

template <typename Out>
__global__ void __launch_bounds__(kSide* kSide)
    ScaledWeightGradKernel(ScaledProduct p, const float* carry, int blocks) {
  AwaitPreviousKernel();
  const int across = CeilDiv(p.inputs, kTile), down = CeilDiv(p.outputs, kTile);
  const int expert = blockIdx.x / (across * down);
  const int top = blockIdx.x / across % down * kTile, left = blockIdx.x % across * kTile;
  const ExpertRows rows_of{p.offsets};
  int earlier = 0;
  for (int e = LaneIndex(); e < expert; e += kWarp) earlier += ScaleBlocks(rows_of(e).count);
  const int64_t first_block = min(WarpReduce<Sum>(earlier), blocks);
  const int depth = min(int64_t{rows_of(expert).count}, (blocks - first_block) * kScaleBlock);

  const auto panel = [&](const Quantised& operand, int first, int lines) {
    const int64_t line = first_block * lines + first;
    return ScaledPanel{operand.From(line * kScaleBlock, line),
                       {kScaleBlock, int64_t{lines} * kScaleBlock},
                       {1, lines},
                       lines - first};
  };
  MultiplyPanels(panel(p.a, top, p.outputs), panel(p.b, left, p.inputs), depth,
                 [&](int row, int column, float sum) {
                   const int64_t index =
                       (int64_t{expert} * p.outputs + top + row) * p.inputs + left + column;
                   static_cast<Out*>(p.result)[index] = carry != nullptr ? sum + carry[index] : sum;
                 });
}

ScaledProduct ScaledProductOf(const Call& call, const Dims& weights) {
  return {.a = Quantised::Of(call, 0),
          .b = Quantised::Of(call, 1),
          .offsets = call.inputs[2].as<int32_t>(),
          .result = call.outputs[0].data,
          .experts = static_cast<int>(weights[0]),
          .outputs = static_cast<int>(weights[1]),
          .inputs = static_cast<int>(weights[2])};
}

}  // namespace

cudaError_t PortableScaledGemm(const Queue& queue, const Call& call) {
  const ScaledProduct p = ScaledProductOf(call, call.inputs[1].dims);
  const Tensor& y = call.outputs[0];
  const dim3 grid(MostTiles(y.dims[0], p.experts, kTile) * CeilDiv(p.outputs, kTile));
  return Launch(y.dtype == DType::kF32 ? ScaledGemmKernel<float> : ScaledGemmKernel<bf16>, queue,
                {grid, kSide * kSide}, p);
}

cudaError_t PortableScaledWeightGrad(const Queue& queue, const Call& call) {
  const Tensor& dweights = call.outputs[0];
  const ScaledProduct p = ScaledProductOf(call, dweights.dims);
  const dim3 grid(p.experts * CeilDiv(p.outputs, kTile) * CeilDiv(p.inputs, kTile));
  const auto kernel =
      dweights.dtype == DType::kF32 ? ScaledWeightGradKernel<float> : ScaledWeightGradKernel<bf16>;
  return Launch(kernel, queue, {grid, kSide * kSide}, p, call.inputs[5].as<const float>(),
                static_cast<int>(call.inputs[0].dims[0]));
}

}  // namespace moe::cuda
