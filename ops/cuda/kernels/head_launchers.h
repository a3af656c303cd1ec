#pragma once

// The pieces of head_loss and of its gradient, on the terms of launchers.h.

#include "ops/cuda/kernels/dense_product.h"
#include "ops/defs/tensor/head_shard.h"

namespace moe::cuda {

// The f32 logits of a block of rows, for `ids` of the shard's ids from `first_id` on. Further
// columns hold anything, and the stride is a multiple of 8.
struct LogitTile {
  Strided logits;
  RowBlock block;
  int64_t first_id;
  int64_t ids;
  HeadShard shard;
  const int32_t* targets;  // From the block's first row on, as are all that follow.
  const int32_t* count;
  float* log_sums;
};
// Takes the tile into the log-sums, which the tile of id 0 starts, and notes each target's logit.
cudaError_t AddToLogSums(const Queue& queue, const LogitTile& tile, float* target_logits);
// After a block's last tile. The first block starts the loss.
cudaError_t AddToLoss(const Queue& queue, const LogitTile& tile, const float* target_logits,
                      float* loss);
// Writes all of `dlogits`, which has the tile's stride: zeros for what does not count.
cudaError_t LogitTileGrad(const Queue& queue, const LogitTile& tile, const float* dloss,
                          const Strided& dlogits);

}  // namespace moe::cuda
