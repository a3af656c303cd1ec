// linear and the grouped product on the tensor cores of any GPU from sm_80 on. Each result is one
// chain of steps of 16 along the depth, whatever the tile, so the tile can follow the number of
// rows and the bits do not.

#include "ops/cuda/kernels/groups.cuh"
#include "ops/cuda/kernels/invariant_launchers.h"
#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/kernels/linear_operands.cuh"
#include "ops/cuda/kernels/tiles.cuh"

namespace moe::cuda {
namespace {

// A block is kDown by kAcross warps, and each of them sums kWarpRows by kWarpOutputs.
template <int kDown, int kAcross, int kWarpRowCount, int kWarpOutputCount, int kStepDepth,
          int kStageCount>
struct Tiling {
  static constexpr int kWarpRows = kWarpRowCount, kWarpOutputs = kWarpOutputCount;
  static constexpr int kRows = kDown * kWarpRows, kOutputs = kAcross * kWarpOutputs;
  static constexpr int kThreads = kDown * kAcross * kWarp;
  static constexpr int kDepth = kStepDepth, kStages = kStageCount;

  static __device__ int WarpRow() { return WarpIndex() / kAcross % kDown * kWarpRows; }
  static __device__ int WarpOutput() { return WarpIndex() % kAcross * kWarpOutputs; }
  static Shape Of(int64_t blocks) {
    return {dim3(blocks), kThreads, kStages * (kRows + kOutputs) * SharedTile<kDepth>::kRowBytes};
  }
};
using SmallTiles = Tiling<1, 2, 16, 16, 128, 6>;
using MediumTiles = Tiling<2, 2, 32, 32, 64, 6>;
using LargeTiles = Tiling<2, 2, 64, 64, 64, 3>;
using ExpertTiles = Tiling<1, 4, 64, 32, 64, 3>;

// Multiplies a block's rows of x and of the weights, of which `rows` and `outputs` are left before
// the edges. Calls store(row, output, sum, next_sum) for each even output within them.
template <typename T, typename Store>
__device__ __forceinline__ void MultiplyBlock(const bf16* x, int rows, const bf16* weights,
                                              int outputs, int depth, Store store) {
  extern __shared__ __align__(128) char shared[];
  const int steps = CeilDiv(depth, T::kDepth);
  const auto stage = [&](int step) {
    const SharedTile<T::kDepth> ring{SharedAddress(shared)};
    return ring.From(step % T::kStages * (T::kRows + T::kOutputs));
  };
  const auto fetch = [&](int step) {
    if (step < steps) {
      const int k = step * T::kDepth;
      stage(step).template Fill<T::kRows, T::kThreads>(threadIdx.x, x + k, depth, rows, depth - k);
      stage(step).From(T::kRows).template Fill<T::kOutputs, T::kThreads>(threadIdx.x, weights + k,
                                                                         depth, outputs, depth - k);
    }
    CommitCopies();
  };

  const int warp_row = T::WarpRow(), warp_output = T::WarpOutput();
  float sums[T::kWarpRows / 16][T::kWarpOutputs / 8][4] = {};
  for (int step = 0; step < T::kStages - 1; ++step) fetch(step);
  for (int step = 0; step < steps; ++step) {
    AwaitCopies<T::kStages - 2>();
    __syncthreads();
    fetch(step + T::kStages - 1);
    MultiplyTiles(sums, stage(step).From(warp_row), stage(step).From(T::kRows + warp_output));
  }

#pragma unroll
  for (int m = 0; m < T::kWarpRows / 16; ++m) {
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      const int row = warp_row + 16 * m + SumRow(i);
      if (row >= rows) continue;
#pragma unroll
      for (int n = 0; n < T::kWarpOutputs / 8; ++n) {
        const int output = warp_output + 8 * n + SumColumn(i);
        if (output < outputs) store(row, output, sums[m][n][i], sums[m][n][i + 1]);
      }
    }
  }
}

__global__ void __launch_bounds__(ExpertTiles::kThreads)
    MmaGemmKernel(const bf16* x, const bf16* weights, const int32_t* offsets, const float* bias,
                  bf16* y, int experts, int outputs, int depth) {
  constexpr int kRows = ExpertTiles::kRows, kOutputs = ExpertTiles::kOutputs;
  AwaitPreviousKernel();
  const int column_tiles = CeilDiv(outputs, kOutputs);
  const int tile = blockIdx.x / column_tiles;
  Group group;
  if (!GroupCursor(ExpertRows{offsets}, experts, kRows).Seek(tile, group)) return;
  const RowSpan rows = group.RowsOf(tile, kRows);
  const int first_output = blockIdx.x % column_tiles * kOutputs;
  const int64_t first_weight = int64_t{group.index} * outputs + first_output;

  const auto store = [&](int row, int output, float sum, float next_sum) {
    if (bias != nullptr) {
      sum += __ldg(bias + first_weight + output);
      next_sum += __ldg(bias + first_weight + output + 1);
    }
    bf16* const pair = y + int64_t{rows.first + row} * outputs + first_output + output;
    *reinterpret_cast<uint32_t*>(pair) = PackBf16(sum, next_sum);
  };
  MultiplyBlock<ExpertTiles>(x + int64_t{rows.first} * depth, rows.count,
                             weights + first_weight * depth, outputs - first_output, depth, store);
}

template <typename T>
__global__ void __launch_bounds__(T::kThreads) MmaLinearKernel(LinearOperands a) {
  constexpr int kRows = T::kRows, kOutputs = T::kOutputs;
  AwaitPreviousKernel();
  // Neighbouring blocks share their weights, which are then read from memory once.
  const int row_tiles = CeilDiv(a.rows.bound, kRows);
  const int64_t first_row = int64_t{blockIdx.x % row_tiles} * kRows;
  const int first_output = blockIdx.x / row_tiles * kOutputs;
  const int rows = a.rows.Live() - first_row, outputs = a.outputs - first_output;
  if (rows <= 0) return;

  const auto store = [&](int row, int output, float sum, float next_sum) {
    a.StoreResult(first_row + row, first_output + output, sum);
    if (output + 1 < outputs) a.StoreResult(first_row + row, first_output + output + 1, next_sum);
  };
  const auto row_of = [&](const uint4* matrix, int64_t row) {
    return reinterpret_cast<const bf16*>(matrix + row * a.vectors);
  };
  MultiplyBlock<T>(row_of(a.x, first_row), rows, row_of(a.weight, first_output), outputs,
                   a.vectors * kVector, store);
}

template <typename T>
int64_t Blocks(const LinearOperands& a) {
  return CeilDiv(a.rows.bound, T::kRows) * CeilDiv(a.outputs, T::kOutputs);
}

template <typename T>
cudaError_t LaunchLinear(const Queue& queue, const LinearOperands& a) {
  return Launch(MmaLinearKernel<T>, queue, T::Of(Blocks<T>(a)), a);
}

__global__ void OneGroupKernel(Rows rows, int32_t* offsets) {
  AwaitPreviousKernel();
  offsets[0] = 0;
  offsets[1] = rows.Live();
}

}  // namespace

cudaError_t MmaGroupedGemm(const Queue& queue, const Call& call) {
  const auto& in = call.inputs;
  const int experts = in[1].dims[0];
  const int outputs = in[1].dims[1];
  const int depth = in[1].dims[2];
  const int64_t blocks = MostTiles(in[0].dims[0], experts, ExpertTiles::kRows) *
                         CeilDiv(outputs, ExpertTiles::kOutputs);
  return Launch(MmaGemmKernel, queue, ExpertTiles::Of(blocks), in[0].as<bf16>(), in[1].as<bf16>(),
                in[2].as<int32_t>(), in[3].as<float>(), call.outputs[0].as<bf16>(), experts,
                outputs, depth);
}

cudaError_t MmaLinear(const Queue& queue, const Call& call, float scale) {
  const auto a = LinearOperands::Of(call.inputs[0], &call.inputs[1], call.outputs[0], scale);
  // The largest tile that the rows need and that still keeps the chip busy.
  if (a.rows.bound > MediumTiles::kRows && Blocks<LargeTiles>(a) >= queue.multiprocessors())
    return LaunchLinear<LargeTiles>(queue, a);
  if (a.rows.bound > SmallTiles::kRows && 2 * Blocks<MediumTiles>(a) >= queue.multiprocessors())
    return LaunchLinear<MediumTiles>(queue, a);
  return LaunchLinear<SmallTiles>(queue, a);
}

cudaError_t OffsetsOfOneGroup(const Queue& queue, Rows rows, int32_t* offsets) {
  return Launch(OneGroupKernel, queue, {dim3(1), 1}, rows, offsets);
}

}  // namespace moe::cuda
