#pragma once

#include <cstdint>
#include <vector>

#include "graph/graph.h"
#include "scheduler/arena.h"
#include "scheduler/plan.h"

namespace moe {

// Gives each temporary of a graph a place in the arena, from its first use to its last, and each
// workspace one for its step.
class Buffers {
 public:
  // See PlanOptions::keep_buffers.
  Buffers(const Graph& graph, const Sizes& sizes, bool keep_buffers);

  // For the step of each node in turn. `after` is as Arena::Allocate has it.
  void Place(Step& step, int node, const Clock& after);

  int64_t arena_bytes() const { return arena_.bytes(); }
  // Of the temporaries that the steps so far have used, and that later ones will.
  int64_t awaited_bytes() const;

 private:
  struct Buffer {
    int64_t bytes = 0;
    int64_t offset = -1;
    int uses_left = 0;
    Clock last_use = kStart;
    bool kept = false;
  };

  std::vector<Buffer> buffers_;  // By value.
  Arena arena_;
};

}  // namespace moe
