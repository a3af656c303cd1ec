#pragma once

#include <vector>

#include "ops/cuda/heap/filler.h"
#include "ops/cuda/heap/symmetric_heap.h"

namespace moe::cuda {

// Where the ranks of a heap are. All but the first three fields are the same on every rank.
struct Neighbours {
  // Collective. Also opens the GPUs of this process's other ranks to GPU `ordinal`, which must be
  // current. Unsupported where some rank cannot reach another's memory.
  static StatusOr<Neighbours> Survey(const HeapRanks& ranks, int ordinal);

  int ordinal = 0;
  std::shared_ptr<const Filler> filler;
  std::vector<bool> in_process;  // By rank.
  int ranks_per_gpu = 1;
  int multiprocessors = 0;  // A rank's share.
  bool atomics = true;
};

}  // namespace moe::cuda
