// The grouped product on the tensor cores of any GPU from sm_80 on.

#include "ops/cuda/kernels/groups.cuh"
#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/kernels/tiles.cuh"

namespace moe::cuda {
namespace {

// Each warp takes all rows of a tile and a quarter of its outputs.
constexpr int kThreads = 4 * kWarp;
constexpr int kRows = 64;
constexpr int kOutputs = 128;
constexpr int kWarpOutputs = kOutputs / 4;
constexpr int kDepth = 64;
constexpr int kStages = 3;
using Tile = SharedTile<kDepth>;
constexpr int kStageRows = kRows + kOutputs;

__global__ void __launch_bounds__(kThreads)
    MmaGemmKernel(const bf16* x, const bf16* weights, const int32_t* offsets, const float* bias,
                  bf16* y, int experts, int outputs, int depth) {
  extern __shared__ __align__(128) char shared[];
  AwaitPreviousKernel();
  const int column_tiles = CeilDiv(outputs, kOutputs);
  const int tile = blockIdx.x / column_tiles;
  Group group;
  if (!GroupCursor(ExpertRows{offsets}, experts, kRows).Seek(tile, group)) return;
  const RowSpan rows = group.RowsOf(tile, kRows);
  const int first_output = blockIdx.x % column_tiles * kOutputs;
  x += int64_t{rows.first} * depth;
  weights += (int64_t{group.index} * outputs + first_output) * depth;

  const int steps = CeilDiv(depth, kDepth);
  const auto stage = [&](int step) {
    return Tile{SharedAddress(shared)}.From(step % kStages * kStageRows);
  };
  const auto fetch = [&](int step) {
    if (step < steps) {
      const int k = step * kDepth;
      stage(step).Fill<kRows, kThreads>(threadIdx.x, x + k, depth, rows.count, depth - k);
      stage(step).From(kRows).Fill<kOutputs, kThreads>(threadIdx.x, weights + k, depth,
                                                       outputs - first_output, depth - k);
    }
    CommitCopies();
  };

  float sums[kRows / 16][kWarpOutputs / 8][4] = {};
  for (int step = 0; step < kStages - 1; ++step) fetch(step);
  for (int step = 0; step < steps; ++step) {
    AwaitCopies<kStages - 2>();
    __syncthreads();
    fetch(step + kStages - 1);
    MultiplyTiles(sums, stage(step), stage(step).From(kRows + WarpIndex() * kWarpOutputs));
  }

#pragma unroll
  for (int m = 0; m < kRows / 16; ++m) {
#pragma unroll
    for (int n = 0; n < kWarpOutputs / 8; ++n) {
#pragma unroll
      for (int i = 0; i < 4; i += 2) {
        const int row = 16 * m + SumRow(i);
        const int output = first_output + WarpIndex() * kWarpOutputs + 8 * n + SumColumn(i);
        if (row >= rows.count || output >= outputs) continue;
        if (bias != nullptr) {
          const float* pair = bias + int64_t{group.index} * outputs + output;
          sums[m][n][i] += __ldg(pair);
          sums[m][n][i + 1] += __ldg(pair + 1);
        }
        *reinterpret_cast<uint32_t*>(y + int64_t{rows.first + row} * outputs + output) =
            PackBf16(sums[m][n][i], sums[m][n][i + 1]);
      }
    }
  }
}

}  // namespace

cudaError_t MmaGroupedGemm(const Queue& queue, const Call& call) {
  const auto& in = call.inputs;
  const int experts = in[1].dims[0];
  const int outputs = in[1].dims[1];
  const int depth = in[1].dims[2];
  const dim3 grid(MostTiles(in[0].dims[0], experts, kRows) * CeilDiv(outputs, kOutputs));
  return Launch(MmaGemmKernel, queue, {grid, kThreads, kStages * kStageRows * Tile::kRowBytes},
                in[0].as<bf16>(), in[1].as<bf16>(), in[2].as<int32_t>(), in[3].as<float>(),
                call.outputs[0].as<bf16>(), experts, outputs, depth);
}

}  // namespace moe::cuda
