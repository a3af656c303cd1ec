#pragma once

#include "graph/passes/tensor_shard.h"

namespace moe {

// Adjacent ranks that hold the same tokens, and each a shard of the dense weights.
struct TensorTeam {
  int size = 1;
  int index = 0;  // Of this rank.
  // No element of a shard is on two ranks, as training needs. Otherwise a team with more ranks than
  // key heads copies those.
  bool disjoint = false;
};

// Makes one rank's graph for a team of a logical one, and returns how its parameters are cut.
//
//   attention, MLP   the products that lead in are cut by rows, and the one that leads out by
//                    columns, so that its result is a part of a sum (see FindRegions)
//   experts          ep_combine gives such a part too, since Shard leaves each rank only some
//   vocabulary       a rank looks up and scores its own ids, and the logits are gathered
//
// Parts are added to one another where they can be, and an all_reduce then completes the sum. What
// fits none of these forms is computed whole by every rank. Inputs and outputs stay whole.
StatusOr<TensorShards> ShardTensors(Graph& graph, const TensorTeam& team);

// For such a graph, once differentiated. Each rank has a part of the gradient of whatever it has
// whole (see ops/defs/collectives.h), so one alone is given the gradients of the outputs, and the
// others zeros. This adds up the parts of the inputs' gradients, for teams of `size` out of
// `ranks`.
void SumInputGradients(Graph& graph, int size, int ranks);

}  // namespace moe
