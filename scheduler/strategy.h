#pragma once

#include "graph/graph.h"
#include "scheduler/planner.h"
#include "scheduler/timeline.h"

namespace moe {

// A rank's graph, sharded, split, fused and in the order in which it is to be queued.
struct Schedule {
  Graph graph;
  Sizes sizes;  // The bucket's, with those of its chunks.
  Timeline timeline;
  int chunks = 1;
  bool keeps_own = false;
  bool resends = false;
  bool follows = false;
  int slices = 1;
  bool serial = false;  // Every node is to wait for the one before it.
};

// Tries the ways of hiding transfers that `options` allow, and returns the one that the cost model
// finds quickest. That is the serial one unless another clearly beats it.
StatusOr<Schedule> ChooseSchedule(Graph graph, const Sizes& bucket, const Selector& kernels,
                                  const PlanOptions& options);

}  // namespace moe
