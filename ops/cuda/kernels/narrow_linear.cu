// linear with a result so small, as a router's is for a batch in decoding, that the time is all
// latency. A cluster has one tile of mma.sync, and its warps share the depth. Operands go from L2
// straight to registers: the order within 32 depths is not the tensor cores', but it is the same
// for both.

#include <cooperative_groups.h>

#include <algorithm>

#include "ops/cuda/kernels/launch.cuh"
#include "ops/cuda/kernels/linear_operands.cuh"
#include "ops/cuda/kernels/tiles.cuh"

namespace moe::cuda {
namespace {

constexpr int kWarps = 16;
constexpr int kLoadsInFlight = 4;  // Of each row.
constexpr int kBatchVectors = kLoadsInFlight * 4 * kWarps;
constexpr int kTileRows = 16;
constexpr int kTileOutputs = 8;
constexpr int kTileSize = kTileRows * kTileOutputs;

// A warp's share of the products of 16 rows with 8. Each lane names the rows of its quad.
__device__ __forceinline__ void Multiply(float (&sums)[4], const uint4* upper, const uint4* lower,
                                         const uint4* weight, int vectors) {
  constexpr int kStride = 4 * kWarps;
  for (int batch = blockIdx.x * kBatchVectors; batch < vectors;
       batch += gridDim.x * kBatchVectors) {
    uint4 a[kLoadsInFlight] = {}, b[kLoadsInFlight] = {}, w[kLoadsInFlight] = {};
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const int index = batch + i * kStride + 4 * WarpIndex() + LaneIndex() % 4;
      if (index >= vectors) continue;
      a[i] = upper[index];
      b[i] = lower[index];
      w[i] = weight[index];
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const Fragment right{w[i].x, w[i].y, w[i].z, w[i].w};
      Mma(sums, {a[i].x, b[i].x, a[i].y, b[i].y}, right, 0);
      Mma(sums, {a[i].z, b[i].z, a[i].w, b[i].w}, right, 1);
    }
  }
}

// Of the first kTileSize threads' values, place by place. The first block gets the result.
__device__ __forceinline__ float SumOverCluster(float value) {
#if __CUDA_ARCH__ >= 900
  __shared__ float values[kTileSize];
  const auto cluster = cooperative_groups::this_cluster();
  const bool counts = threadIdx.x < kTileSize;
  if (counts) values[threadIdx.x] = value;
  cluster.sync();
#pragma unroll
  for (int block = 1; block < kLargestCluster; ++block) {
    if (counts && blockIdx.x == 0 && block < gridDim.x)
      value += cluster.map_shared_rank(values, block)[threadIdx.x];
  }
  cluster.sync();
#endif
  return value;
}

__global__ void __launch_bounds__(kWarps* kWarp) NarrowLinearKernel(LinearOperands a) {
  __shared__ float parts[kWarps][kTileSize];
  const int first_row = blockIdx.z * kTileRows;
  const int first_output = blockIdx.y * kTileOutputs;
  const uint4* weight =
      a.weight + int64_t{min(first_output + SumRow(0), a.outputs - 1)} * a.vectors;
  if (blockIdx.x == 0 && blockIdx.z == 0 && WarpIndex() == 0 && LaneIndex() % 4 == 0)
    PrefetchToL2(weight, a.vectors * sizeof(uint4));
  AwaitPreviousKernel();
  const int rows = a.rows.Live();
  if (first_row >= rows) return;

  const auto row_of = [&](int i) {
    return a.x + int64_t{min(first_row + SumRow(i), rows - 1)} * a.vectors;
  };
  float sums[4] = {};
  Multiply(sums, row_of(0), row_of(2), weight, a.vectors);
#pragma unroll
  for (int i = 0; i < 4; ++i) parts[WarpIndex()][SumRow(i) * kTileOutputs + SumColumn(i)] = sums[i];
  __syncthreads();

  const int own = threadIdx.x % kTileSize;
  float sum = 0;
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) sum += parts[warp][own];
  if (gridDim.x > 1) sum = SumOverCluster(sum);

  const int row = first_row + own / kTileOutputs;
  const int output = first_output + own % kTileOutputs;
  if (blockIdx.x > 0 || threadIdx.x >= kTileSize || row >= rows || output >= a.outputs) return;
  a.StoreResult(row, output, sum);
}

}  // namespace

cudaError_t NarrowLinear(const Queue& queue, const Call& call, float scale) {
  const Tensor& y = call.outputs[0];
  const auto operands = LinearOperands::Of(call.inputs[0], &call.inputs[1], y, scale);
  const int most = queue.chip.capability >= 90 ? kLargestCluster : 1;
  const int cluster = std::min(CeilDiv(operands.vectors, kBatchVectors), most);
  const dim3 grid(cluster, CeilDiv(y.dims[1], kTileOutputs), CeilDiv(y.dims[0], kTileRows));
  return Launch(NarrowLinearKernel, queue, {grid, kWarps * kWarp, 0, cluster}, operands);
}

}  // namespace moe::cuda
