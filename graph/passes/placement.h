#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace moe {

// Which rank holds each expert of a layer. A rank numbers its experts from 0, in the order of their
// ids. Every rank's graph has room for the same number, so that all come to the same schedule; an
// expert that a rank lacks gets no rows, and its weights need not exist.
struct Placement {
  // `expert_ranks` has a rank for each expert, or is empty for even runs of consecutive experts.
  static StatusOr<Placement> Make(int64_t experts, int ranks,
                                  std::span<const int32_t> expert_ranks);

  std::vector<int32_t> ExpertsOf(int rank) const;
  // `homes` within the expert team of `rank`, whose ranks lie `stride` apart: by the index in that
  // team, and -1 for an expert that another team holds.
  std::vector<int32_t> HomesFor(int rank, int stride) const {
    std::vector<int32_t> seen = homes;
    for (int32_t& home : seen) {
      const int64_t holder = home / per_rank;
      const int64_t within = holder / stride * per_rank + home % per_rank;
      home = holder % stride == rank % stride ? static_cast<int32_t>(within) : -1;
    }
    return seen;
  }

  int64_t per_rank = 0;
  std::vector<int32_t> homes;  // By expert: rank * per_rank + its number there.
};

// The values that hold a matrix for each expert, the scales of FP8 weights included. On a rank they
// hold those of its own, in order.
std::vector<ValueId> ExpertWeights(const Graph& graph);

// The parameter that holds Placement::HomesFor for the layers with that many experts, added if new.
ValueId HomesParameter(Graph& graph, int64_t experts);

}  // namespace moe
