// The loss of a head and its gradient, one tile of logits at a time.

#include <cfloat>

#include "ops/cuda/kernels/head_launchers.h"
#include "ops/cuda/kernels/warpwise.cuh"

namespace moe::cuda {
namespace {

constexpr int kLossThreads = 1024;
using LogitRun = Run<float, kVector>;

__device__ bool RowCounts(const LogitTile& tile, int64_t row) {
  return tile.block.IsLive(row) && tile.shard.Counts(tile.targets[row]);
}

struct TileLogSumOp {
  LogitTile tile;
  float* target_logits;

  template <typename R>
  __device__ void Apply(int64_t row) const {
    if (!RowCounts(tile, row)) {
      if (tile.block.IsLive(row) && LaneIndex() == 0) tile.log_sums[row] = 0;
      return;
    }
    // One pass: `total` is the sum of exp(logit - largest) so far. The earlier tiles count as one
    // more logit of the first lane.
    const bool carries = tile.first_id > 0 && LaneIndex() == 0;
    const float earlier = carries ? tile.log_sums[row] : -INFINITY;
    float largest = fmaxf(earlier, -FLT_MAX);
    float total = expf(earlier - largest);
    const float* logits = static_cast<const float*>(tile.logits.data) + row * tile.logits.stride;
    ForLaneRuns<R>(tile.ids, [&](int64_t column) {
      auto run = R::Load(logits, column);
      const int used = min(tile.ids - column, int64_t{kVector});
      const float before = largest;
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        if (i >= used) run.at[i] = -INFINITY;
        largest = fmaxf(largest, run.at[i]);
      }
      total *= __expf(before - largest);
      for (const float logit : run.at) total += __expf(logit - largest);
    });
    const float overall = WarpReduce<Largest>(largest);
    total = WarpReduce<Sum>(total * expf(largest - overall));
    if (LaneIndex() != 0) return;
    tile.log_sums[row] = overall + logf(total);
    const int64_t target = tile.targets[row] - tile.shard.first - tile.first_id;
    if (target >= 0 && target < tile.ids) target_logits[row] = logits[target];
  }
};

// One block, so that the order of the sum is fixed.
__global__ void __launch_bounds__(kLossThreads)
    AddToLossKernel(LogitTile tile, const float* target_logits, float* loss) {
  AwaitPreviousKernel();
  float sum = 0;
  for (int64_t row = threadIdx.x; row < tile.logits.rows; row += kLossThreads) {
    if (tile.block.IsLive(row) && tile.shard.Holds(tile.targets[row]))
      sum += tile.log_sums[row] - target_logits[row];
  }
  sum = BlockReduce<Sum>(sum) / max(*tile.count, 1);
  if (threadIdx.x == 0) *loss = tile.block.first == 0 ? sum : *loss + sum;
}

struct TileGradOp {
  LogitTile tile;
  const float* dloss;
  void* dlogits;

  template <typename R>
  __device__ void Apply(Place at) const {
    // Loaded before it is known to count, so that no load waits for another.
    auto values = Run<float, R::kLength>::Load(tile.logits.data, at.index());
    const float log_sum = tile.log_sums[at.row];
    const float scale = *dloss / max(*tile.count, 1);
    const int target = tile.targets[at.row] - tile.shard.first - tile.first_id - at.column;
    const int used = RowCounts(tile, at.row) ? tile.ids - at.column : 0;
#pragma unroll
    for (int i = 0; i < R::kLength; ++i) {
      const float chance = __expf(values.at[i] - log_sum);
      values.at[i] = i < used ? scale * (chance - (i == target ? 1 : 0)) : 0;
    }
    R::Store(dlogits, at.index(), values);
  }
};

}  // namespace

cudaError_t AddToLogSums(const Queue& queue, const LogitTile& tile, float* target_logits) {
  return ForEachItem<LogitRun>(queue, Rows{tile.logits.rows}, TileLogSumOp{tile, target_logits});
}

cudaError_t AddToLoss(const Queue& queue, const LogitTile& tile, const float* target_logits,
                      float* loss) {
  return Launch(AddToLossKernel, queue, {dim3(1), kLossThreads}, tile, target_logits, loss);
}

cudaError_t LogitTileGrad(const Queue& queue, const LogitTile& tile, const float* dloss,
                          const Strided& dlogits) {
  return ForEachRun(queue, Tensor{nullptr, dlogits.dtype, {dlogits.rows, dlogits.stride}},
                    TileGradOp{tile, dloss, dlogits.data});
}

}  // namespace moe::cuda
