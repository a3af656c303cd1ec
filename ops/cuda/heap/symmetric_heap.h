#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "ops/cuda/tiles/context.h"
#include "ops/device/communicator.h"

namespace moe::cuda {

// How the ranks of a heap talk on the host.
struct HeapRanks {
  // `ranks` must outlive the heap's collective calls.
  static HeapRanks Of(Communicator& ranks);

  int rank = 0;
  int size = 1;
  int local_size = 1;
  // As Communicator::AllGather.
  std::function<Status(std::string_view, std::span<const std::byte>, std::span<std::byte>)>
      all_gather;
};

// Device memory of one size on every rank, which all can address. It may outlive its heap.
class SymmetricBuffer {
 public:
  // Neither collective nor blocking: the memory goes back at the heap's first Trim after all ranks
  // have let go of it, or with the heap.
  virtual ~SymmetricBuffer() = default;

  virtual std::byte* data() const = 0;
  virtual int64_t bytes() const = 0;
  // The copies of this rank's team, which must divide the group.
  virtual tiles::Region RegionOf(const Team& team) const = 0;
};

// Room for the collectives of tiles.cuh. A 0 takes the default.
struct LaneOptions {
  int blocks = 0;      // The heap's multiprocessors().
  int slot_bytes = 0;  // What a block sends to one peer in a round. 128 KiB over the team's size.
};

// One rank's end of memory that all ranks' kernels can read and write: directly within a process,
// and through CUDA IPC between processes. One thread uses it at a time, though any may call Check
// and Abort. Collective calls block, fail on all ranks or on none, and allocate, so no kernel may
// be waiting for a peer when they are made.
class SymmetricHeap {
 public:
  static constexpr int64_t kProductFlagBytes = int64_t{128} << 10;

  // Collective. Unsupported where the ranks cannot all reach each other's memory, or are more than
  // tiles::kMaxRanks; the group is then still sound. `deadline` is that of each wait in a kernel.
  static StatusOr<std::unique_ptr<SymmetricHeap>> Create(HeapRanks ranks, int ordinal,
                                                         std::chrono::milliseconds deadline);
  // This rank's kernels must have ended. Peers in this process keep what they can address.
  virtual ~SymmetricHeap() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  // The next three are the same on all ranks. The most ranks that any one GPU has.
  virtual int ranks_per_gpu() const = 0;
  // A rank's share of its GPU. If no rank's waiting blocks take more, all fit at once.
  virtual int multiprocessors() const = 0;
  virtual bool one_process() const = 0;

  // Collective, with one size. The memory is zeroed, and aligned to kBufferAlignment.
  virtual StatusOr<std::unique_ptr<SymmetricBuffer>> Allocate(int64_t bytes) = 0;
  // Collective. Frees the buffers that all ranks have let go of. Allocate does so too.
  virtual Status Trim() = 0;

  // The team's copies of the live buffer that `local` points into, if there is one.
  virtual std::optional<tiles::Region> Find(const void* local, const Team& team) const = 0;
  // kProductFlagBytes, zero at first, in which products fused with collectives keep their flags.
  virtual const SymmetricBuffer& product_flags() const = 0;

  // For this rank's team, without lanes: it serves signals.h, but no call that a whole block makes.
  // Not collective. `memory` is left empty, for the caller to set from a buffer.
  virtual StatusOr<tiles::DeviceContext> BareContext(const Team& team) const = 0;
  // Collective. The same with lanes of its own, which live as long as the heap.
  virtual StatusOr<tiles::DeviceContext> NewContext(const Team& team,
                                                    const LaneOptions& options) = 0;

  // The error word, without waiting for any stream. The first failure sticks.
  virtual Status Check() const = 0;
  // Ends this rank's waits, present and future, and through them those of its peers.
  virtual void Abort() = 0;
};

}  // namespace moe::cuda
