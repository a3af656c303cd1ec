#pragma once

// The collectives that a benchmark sets side by side: those of tiles.cuh, and NCCL's.

#include <memory>
#include <string>

#include "ops/cuda/bench/trial.h"
#include "ops/cuda/heap/symmetric_heap.h"

namespace moe::cuda {

class Contender {
 public:
  virtual ~Contender() = default;
  // Collective.
  virtual Status Queue(Stream& stream, const CollectiveTrial& trial) = 0;
};

// Collective. Each block has a multiprocessor to itself, and a rank no more than its share of them.
// `heap` must outlive the result.
StatusOr<std::unique_ptr<Contender>> OpenTileContender(SymmetricHeap& heap, Device& device);

// Collective, and fails on all ranks if one lacks NCCL. The communicator has NCCL's defaults, and
// so no deadline and no cap on its multiprocessors.
StatusOr<std::unique_ptr<Contender>> OpenNcclContender(const HeapRanks& ranks, int ordinal,
                                                       std::string& version);

}  // namespace moe::cuda
