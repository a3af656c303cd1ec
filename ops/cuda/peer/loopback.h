#pragma once

#include <memory>

#include "ops/cuda/heap/symmetric_heap.h"
#include "ops/cuda/peer/launchers.h"

namespace moe::cuda::peer {

// Queues transfers with the kernels of the peer-memory transport, as rank 0 of a group in which it
// is its own every peer. Each block lands in this rank's receive buffer, no sooner than a link
// would have carried its rows in use.
class Loopback {
 public:
  static StatusOr<std::unique_ptr<Loopback>> Create(int ordinal, int ranks, const Link& link);

  Status Exchange(Stream& stream, const Transfer& transfer) const;
  Status Poll() const { return heap_->Check(); }

 private:
  std::unique_ptr<SymmetricHeap> heap_;
  std::unique_ptr<SymmetricBuffer> memory_;
  Signals signals_;
  Logbook* logbook_ = nullptr;
  Link link_;
};

}  // namespace moe::cuda::peer
