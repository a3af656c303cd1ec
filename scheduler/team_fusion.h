#pragma once

#include "graph/graph.h"
#include "ops/select/selector.h"
#include "scheduler/timeline.h"

namespace moe {

// Fuses a product with the collective beside it (see ops/defs/team/products.h) where the link has
// peer memory, the device has a kernel for the pair, and that kernel is asked for or is expected to
// be quicker. Only sizes decide, so all ranks agree. The graph must then run serially.
void FuseWithCollectives(Graph& graph, const Sizes& sizes, const Selector& kernels,
                         const CostModel& model);

}  // namespace moe
