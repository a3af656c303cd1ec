#pragma once

// The pieces of head_loss and of its gradient, and what dense products need around them, on the
// terms of launchers.h. All are in head_loss.cu.

#include "ops/cuda/kernels/launchers.h"
#include "ops/defs/tensor/head_shard.h"

namespace moe::cuda {

// A row-major matrix whose rows may be padded.
struct Strided {
  static Strided Of(const Tensor& dense) {
    return {dense.data, dense.dtype, dense.dims[0], dense.dims[1], dense.dims[1]};
  }

  void* data;
  DType dtype;
  int64_t rows;
  int64_t columns;
  int64_t stride;
};

// The product of the like-named op, over all rows. Both operands have one type.
struct DenseProduct {
  enum class Form { kLinear, kInputGrad, kWeightGrad };

  Form form;
  Strided first;
  Strided second;
  Strided y;
  float scale = 1;
  bool accumulate = false;  // Adds to y.
};
// For an f32 result.
cudaError_t PortableProduct(const Queue& queue, const DenseProduct& product);

// The rows of a tensor from `first` on.
struct RowBlock {
  Rows all;
  int64_t first = 0;

  MOE_HOST_DEVICE bool IsLive(int64_t row) const { return first + row < all.Live(); }
};

// Copies the live rows of a block from `source`, which is f32 or has the type of `target`. Both
// begin at the block, which is not empty.
enum class DeadRows { kKept, kZeroed };
cudaError_t CopyLiveRows(const Queue& queue, const Tensor& source, const Strided& target,
                         const RowBlock& block, DeadRows dead);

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
