#pragma once

#include <chrono>
#include <future>
#include <memory>
#include <mutex>
#include <span>
#include <thread>

#include "ops/cuda/nccl/library.h"
#include "ops/ranks/peers.h"

namespace moe::cuda {

// The most multiprocessors that a communicator of ours may occupy.
inline constexpr int kNcclBlocks = 8;

// One send and one receive, in device memory. Either may be empty.
struct NcclTrade {
  int peer = 0;
  Messages messages;
};

// An NCCL communicator, ours or the host's. The GPU must be current, except for Abort, which any
// thread may call.
class NcclSession {
 public:
  // Collective. Makes a non-blocking communicator, unless one is `lent`.
  static StatusOr<std::unique_ptr<NcclSession>> Open(const NcclLibrary& nccl, Peers& peers,
                                                     int ordinal, ncclComm_t lent);

  NcclSession(const NcclLibrary& nccl, Peers& peers, int ordinal, ncclComm_t lent)
      : nccl_(nccl), peers_(peers), ordinal_(ordinal), owned_(lent == nullptr), comm_(lent) {}
  ~NcclSession();

  bool owned() const { return owned_; }

  // Queues `trades` as one group, which is on the stream when this returns.
  Status Queue(const CallSignature& call, std::span<const NcclTrade> trades, cudaStream_t stream);
  // An error that NCCL has met in the background, as part of `call`.
  Status Poll(const CallSignature& call);
  // Makes the kernels of our own communicator return. A lent one is only forgotten.
  void Abort() { Close(nccl_.abort); }

 private:
  Status Create(const ncclUniqueId& id);
  Status CheckLent() const;
  // Waits until NCCL has finished the last call, which it makes on a thread of its own.
  Status Settle(const CallSignature& call);
  // False while a call is in progress.
  StatusOr<bool> Settled();
  Status Check(ncclResult_t result) const;
  void Close(ncclResult_t (*how)(ncclComm_t));

  NcclLibrary nccl_;
  Peers& peers_;
  int ordinal_;
  bool owned_;

  std::mutex mutex_;  // No thread may be inside NCCL when an abort starts.
  ncclComm_t comm_;   // Null once closed.
  std::thread closer_;
  std::future<void> closed_;
};

}  // namespace moe::cuda
