#pragma once

#include <map>
#include <string>

#include "engine/host_tensor.h"
#include "graph/graph.h"

namespace moe {

using NamedViews = std::map<std::string, Tensor, std::less<>>;
using NamedResults = std::map<std::string, HostTensor, std::less<>>;

// The number of tokens, which the first open input gives and the others must share.
StatusOr<Sizes> SizesOf(const Graph& graph, const NamedViews& inputs);

// Refuses inputs that the graph lacks, and ids that an op would quietly ignore.
Status CheckInputs(const Graph& graph, const NamedViews& inputs);

}  // namespace moe
