#pragma once

// What becomes of the stored ops of ops/defs/team/products.h.

#include "graph/passes/tensor_parallel.h"

namespace moe {

// Splits each among the team as its name says, into linear and a plain collective, and returns how
// its parameters are cut. A result that is left in shares of columns goes on so to the next such
// op, and is gathered for any other reader. An op stays as it is unless the team divides its sizes,
// and the parameters to be cut are its alone.
StatusOr<TensorShards> SplitStoredProducts(Graph& graph, const TensorTeam& team);

// Turns those that are left into linear.
void LowerStoredProducts(Graph& graph);

}  // namespace moe
