#pragma once

#include "engine/train/layout.h"
#include "engine/train/optimiser.h"
#include "graph/graph.h"

namespace moe {

// The names of the values that are no group's.
inline constexpr std::string_view kSquares = "train:squares";
inline constexpr std::string_view kSettings = "train:settings";

// Sends the gradients of a differentiated graph to the groups' Array::kGradient: in place of what
// is there, or with `add` on top of it. A bucket is summed over the ranks as soon as it is full.
Status DeliverGradients(Graph& graph, const ParameterLayout& layout, bool add);

// Gives kSquares: the sum of the squares of all ranks' gradients.
StatusOr<Graph> NormGraph(const ParameterLayout& layout, int ranks);

// Reads kSquares and kSettings, updates the rank's shares, and gives all weights anew.
StatusOr<Graph> UpdateGraph(const ParameterLayout& layout, const OptimiserConfig& optimiser,
                            DType activation);

}  // namespace moe
