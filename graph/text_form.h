#pragma once

#include <string>

#include "graph/graph.h"

namespace moe {

// One line for each node: "%3 = linear(%x, %w) {scale: 2} : f32[tokens, 8]". Attributes at their
// fallback are left out.
std::string ToText(const Graph& graph);

// The graph for Graphviz.
std::string ToDot(const Graph& graph);

}  // namespace moe
