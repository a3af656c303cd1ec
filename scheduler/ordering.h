#pragma once

#include <array>
#include <vector>

#include "graph/graph.h"
#include "scheduler/arena.h"

namespace moe {

// How the nodes of a graph, taken in order on their streams, wait for each other.
struct Ordering {
  // With `serial`, each waits for the node before it too.
  Ordering(const Graph& graph, bool serial);

  // For each node, the node of the other stream that it must wait for, or -1 when earlier waits
  // already cover all that it depends on.
  std::vector<int> waits_for;
  // For each node, the last node of each stream that has finished when it starts.
  std::vector<Clock> after;
  // The forward nodes and the backward ones. The streams join at the end of each.
  struct Run {
    int begin = 0;
    int end = 0;
    // The last node of the collective stream, if the compute stream has yet to wait for it; else
    // -1.
    int unjoined = -1;
  };
  std::array<Run, 2> runs;
};

}  // namespace moe
