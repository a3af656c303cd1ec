#pragma once

// Two small kernels that stand either side of each transfer. They run in a replayed graph too, so
// the host can always tell which transfer is stuck, and whether the peers made the same one.

#include <cuda_runtime_api.h>

#include <cstdint>

#include "ops/cuda/stamp.h"

namespace moe::cuda {

// In pinned memory, zeroed: the device writes it and the host reads it.
struct Logbook {
  uint64_t marks;  // Odd while `current` is under way.
  Stamp current;
  uint64_t dissenter;  // 1 + the first peer that sent another stamp, after which these stay fixed.
  Stamp ours;
  Stamp theirs;
};

// In device memory, zeroed.
struct Tally {
  uint64_t marks;
  uint64_t dissented;
};

struct Marks {
  Logbook* logbook;
  Tally* tally;
  Stamp* stamps;  // In device memory, one from each rank.
  int rank;
  int ranks;
};

// Sets this rank's stamp, for the transfer to send.
cudaError_t MarkBegin(cudaStream_t stream, const Marks& marks, const Stamp& stamp);
// Compares the stamps that it has brought.
cudaError_t MarkEnd(cudaStream_t stream, const Marks& marks);

}  // namespace moe::cuda
