#pragma once

#include <memory>

#include "absl/functional/function_ref.h"
#include "ops/cuda/heap/symmetric_heap.h"
#include "ops/cuda/peer/launchers.h"

namespace moe::cuda::peer {

// Queues one rank's transfers over a symmetric heap, which must outlive it with the device.
class Courier {
 public:
  // Collective.
  static StatusOr<std::unique_ptr<Courier>> Create(SymmetricHeap& heap, const HeapRanks& ranks,
                                                   Device& device, const Link& link);

  // As Communicator::Exchange, for a transfer that has been checked. Receive buffers outside the
  // heap are filled through an inbox. `line_up` is called around each kernel that sends.
  Status Exchange(Stream& stream, const Transfer& transfer, absl::FunctionRef<Status()> line_up);

  // The error, if a peer has given other terms than this rank.
  Status Dissent() const;
  // `cause` as the failure of the first transfer that did not arrive, if there was one.
  Status Blamed(const Status& cause) const;

 private:
  Courier(SymmetricHeap& heap, const Link& link) : heap_(heap), link_(link) {}

  StatusOr<Signals> SignalsOf(const Team& team) const;
  std::optional<tiles::Region> LandingOf(const Transfer& transfer, const Team& team) const;
  Status Deliver(const Queue& queue, Delivery& delivery, absl::FunctionRef<Status()> line_up) const;
  Logbook& logbook() const { return *reinterpret_cast<Logbook*>(logbook_.get()); }

  SymmetricHeap& heap_;
  Link link_;
  std::unique_ptr<SymmetricBuffer> desks_;
  std::unique_ptr<SymmetricBuffer> inboxes_;
  Buffer logbook_;
};

}  // namespace moe::cuda::peer
