#pragma once

#include <map>
#include <vector>

#include "graph/passes/tensor_parallel.h"

namespace moe {

// Nodes in which a rank of a team needs only its own columns: from the linears that read a whole
// value, through attention or swiglu, to the one linear that closes them.
struct TensorRegion {
  int closer = 0;  // Like the others, an index into Graph::nodes.
  TensorShards shards;
  std::map<int, Band> slices;    // The columns of each, within those that the rank has.
  std::map<int, int64_t> norms;  // Over all ranks' columns, of which there are so many.
};

// Those whose values and weights nothing else reads.
std::vector<TensorRegion> FindRegions(const Graph& graph, const TensorTeam& team);

// `length` columns in pieces that are whole vectors for a GPU.
Band EvenBand(int64_t length, int ranks);

}  // namespace moe
