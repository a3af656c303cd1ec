#pragma once

#include "graph/graph.h"

namespace moe {

// Makes a differentiated graph keep only what enters each stage (see MarkStages), and the routing,
// so that no tie can fall another way. The backward pass computes the rest again, a stage at a
// time.
void RecomputeStages(Graph& graph);

// A rank's experts have room for every token of every rank, which is too much to keep for each
// layer until backward. These passes each keep less of a sharded graph, and drop no token.

// Keeps the tokens received, and computes their first product again.
void KeepReceivedTokens(Graph& graph);

// Of the rows that even routing gives a rank.
inline constexpr double kKeptCapacity = 1.5;
// Keeps the first product up to kKeptCapacity. The tokens are sent again, and the rows past the
// capacity computed again.
Status KeepProducts(Graph& graph);

}  // namespace moe
