// linear on the tensor cores of any GPU from sm_80 on. Each result is one chain of steps of 16
// along the depth, whatever the tile, so the tile can follow the number of rows and the bits do
// not.

#include "ops/cuda/kernels/invariant_launchers.h"
#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/kernels/tiles.cuh"

namespace moe::cuda {
namespace {

struct LinearArguments {
  const bf16* x;
  const bf16* weights;
  const float* bias;  // May be null.
  void* y;
  bool f32_output;
  Rows rows;
  int outputs;
  int depth;
  float scale;

  __device__ void Store(int64_t row, int output, float sum) const {
    if (output >= outputs) return;
    const float result = fmaf(scale, sum, bias != nullptr ? bias[output] : 0);
    if (f32_output) {
      static_cast<float*>(y)[row * outputs + output] = result;
    } else {
      static_cast<bf16*>(y)[row * outputs + output] = result;
    }
  }
};

// A block is kWarpsDown by two warps, and each of them sums a square of kSide.
template <int kSide, int kWarpsDown, int kStepDepth, int kStageCount>
struct Tiling {
  static constexpr int kWarpSide = kSide;
  static constexpr int kRows = kWarpsDown * kSide;
  static constexpr int kOutputs = 2 * kSide;
  static constexpr int kThreads = 2 * kWarpsDown * kWarp;
  static constexpr int kDepth = kStepDepth;
  static constexpr int kStages = kStageCount;

  static int64_t Blocks(const LinearArguments& a) {
    return CeilDiv(a.rows.bound, kRows) * CeilDiv(a.outputs, kOutputs);
  }
};
using SmallTiles = Tiling<16, 1, 128, 6>;
using MediumTiles = Tiling<32, 2, 64, 6>;
using LargeTiles = Tiling<64, 2, 64, 3>;

template <typename T>
__global__ void __launch_bounds__(T::kThreads) MmaLinearKernel(LinearArguments a) {
  using Tile = SharedTile<T::kDepth>;
  extern __shared__ __align__(128) char shared[];
  AwaitPreviousKernel();
  // Neighbouring blocks share their weights, which are then read from memory once.
  const int row_tiles = CeilDiv(a.rows.bound, T::kRows);
  const int64_t first_row = int64_t{blockIdx.x % row_tiles} * T::kRows;
  const int first_output = blockIdx.x / row_tiles * T::kOutputs;
  const int rows = a.rows.Live() - first_row;
  if (rows <= 0) return;
  const bf16* x = a.x + first_row * a.depth;
  const bf16* weights = a.weights + int64_t{first_output} * a.depth;

  const int steps = CeilDiv(a.depth, T::kDepth);
  const auto stage = [&](int step) {
    return Tile{SharedAddress(shared)}.From(step % T::kStages * (T::kRows + T::kOutputs));
  };
  const auto fetch = [&](int step) {
    if (step < steps) {
      const int k = step * T::kDepth;
      stage(step).template Fill<T::kRows, T::kThreads>(threadIdx.x, x + k, a.depth, rows,
                                                       a.depth - k);
      stage(step).From(T::kRows).template Fill<T::kOutputs, T::kThreads>(
          threadIdx.x, weights + k, a.depth, a.outputs - first_output, a.depth - k);
    }
    CommitCopies();
  };

  const int warp_row = WarpIndex() / 2 * T::kWarpSide;
  const int warp_output = WarpIndex() % 2 * T::kWarpSide;
  float sums[T::kWarpSide / 16][T::kWarpSide / 8][4] = {};
  for (int step = 0; step < T::kStages - 1; ++step) fetch(step);
  for (int step = 0; step < steps; ++step) {
    AwaitCopies<T::kStages - 2>();
    __syncthreads();
    fetch(step + T::kStages - 1);
    MultiplyTiles(sums, stage(step).From(warp_row), stage(step).From(T::kRows + warp_output));
  }

#pragma unroll
  for (int m = 0; m < T::kWarpSide / 16; ++m) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = warp_row + 16 * m + SumRow(i);
      if (row >= rows) continue;
#pragma unroll
      for (int n = 0; n < T::kWarpSide / 8; ++n)
        a.Store(first_row + row, first_output + warp_output + 8 * n + SumColumn(i), sums[m][n][i]);
    }
  }
}

template <typename T>
cudaError_t LaunchTiles(const Queue& queue, const LinearArguments& a) {
  constexpr int kBytes = T::kStages * (T::kRows + T::kOutputs) * SharedTile<T::kDepth>::kRowBytes;
  return Launch(MmaLinearKernel<T>, queue, {dim3(T::Blocks(a)), T::kThreads, kBytes}, a);
}

__global__ void OneGroupKernel(Rows rows, int32_t* offsets) {
  AwaitPreviousKernel();
  offsets[0] = 0;
  offsets[1] = rows.Live();
}

}  // namespace

cudaError_t MmaLinear(const Queue& queue, const Call& call, float scale) {
  const Tensor& x = call.inputs[0];
  const Tensor& y = call.outputs[0];
  const LinearArguments a{.x = x.as<bf16>(),
                          .weights = call.inputs[1].as<bf16>(),
                          .bias = call.inputs[2].as<float>(),
                          .y = y.data,
                          .f32_output = y.dtype == DType::kF32,
                          .rows = x.rows(),
                          .outputs = static_cast<int>(y.dims[1]),
                          .depth = static_cast<int>(x.dims[1]),
                          .scale = scale};
  // The largest tile that the rows need and that still keeps the chip busy.
  if (a.rows.bound > MediumTiles::kRows && LargeTiles::Blocks(a) >= queue.multiprocessors())
    return LaunchTiles<LargeTiles>(queue, a);
  if (a.rows.bound > SmallTiles::kRows && 2 * MediumTiles::Blocks(a) >= queue.multiprocessors())
    return LaunchTiles<MediumTiles>(queue, a);
  return LaunchTiles<SmallTiles>(queue, a);
}

cudaError_t OffsetsOfOneGroup(const Queue& queue, Rows rows, int32_t* offsets) {
  return Launch(OneGroupKernel, queue, {dim3(1), 1}, rows, offsets);
}

}  // namespace moe::cuda
