#include "ops/cuda/tensor/variants.h"

#include "ops/cuda/preparing.h"
#include "ops/cuda/tensor/launchers.h"

namespace moe::cuda {

void AddTensorVariants(KernelTable& table) {
  const Adder add(table);
  const auto norm = [](auto launcher) {
    return [launcher](const Problem& problem) {
      return Calling(launcher, static_cast<float>(problem.attributes.Int("length")),
                     Float(problem, "epsilon"));
    };
  };
  add("biased_sum", TakingInts(SumBlocks, "first_run"));
  add("join_blocks", Taking(JoinBlocks));
  add("join_losses", TakingInts(JoinLosses, "width", "vocabulary"));
  add("own_ids", TakingInts(OwnIds, "first", "count"));
  add("row_squares", Taking(RowSquares));
  add("row_squares_grad", Taking(RowSquaresGrad));
  add("shard_norm", norm(ShardNorm));
  add("shard_norm_grad", norm(ShardNormGrad));
  add("split_blocks", Taking(SplitBlocks));
}

}  // namespace moe::cuda
