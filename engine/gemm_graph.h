#pragma once

#include "engine/direct_gemm.h"

namespace moe {

// The graph of a DirectGemm, in which each value's id is its role. Its first node is the product,
// and the others, if it trains, give the gradients of A, B and C.
//
// A ragged tensor is one open axis with a symbol to itself, whose size is its number of elements.
struct GemmGraph {
  static StatusOr<GemmGraph> Build(const GemmConfig& config);

  bool Has(int role) const { return !graph.values[role].name.empty(); }
  // With one of the nodes alone.
  Graph Only(size_t node) const;

  Graph graph;
  Sizes largest;
};

}  // namespace moe
