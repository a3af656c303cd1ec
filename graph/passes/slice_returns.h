#pragma once

#include "graph/graph.h"

namespace moe {

inline constexpr int kMaxSlices = 8;

// In a sharded graph, cuts the experts' second product and all that returns its results into at
// most `most` slices of their columns, so that one slice travels while the next is computed. Unlike
// chunks of tokens, slices read no weight twice. Only the last chunk is cut, since the next covers
// any other's return. Returns the most that any layer got.
int SliceReturns(Graph& graph, int most);

}  // namespace moe
