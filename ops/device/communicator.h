#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "ops/device/device.h"

namespace moe {

namespace cuda {
class SymmetricHeap;
}

inline constexpr int kMaxRanks = 1024;

// What joins a rank to its peers, as the cost model sees it. The same on all ranks.
struct Link {
  double bytes_per_second = 0;  // Out of one rank, to all its peers together.
  double latency_seconds = 0;   // Of one exchange.
  int multiprocessors = 0;      // That a transfer occupies on a GPU.
  // Kernels write into their peers' memory. Only the rows in use travel, a transfer can raise a
  // gate, and plans run in arenas from Communicator::AllocateShared.
  bool peer_memory = false;
  int sharers = 1;  // With it: the ranks on the fullest GPU.
};

// The ranks that share a collective: `size` of them, `stride` apart. Every rank of the group is in
// one such team, and all teams make the same call.
struct Team {
  int size = 1;
  int stride = 1;

  int IndexOf(int rank) const { return rank / stride % size; }
  // The rank at `index` in the team of `rank`.
  int Member(int rank, int index) const { return rank + (index - IndexOf(rank)) * stride; }
  bool operator==(const Team&) const = default;
};

// Two device buffers that each hold one block for every rank, in order.
struct Blocks {
  const void* send = nullptr;
  void* receive = nullptr;
  int64_t rows = 0;  // Of one block.
  int64_t row_bytes = 0;
  bool broadcast = false;  // `send` is a single block, which every rank gets.

  int64_t bytes() const { return rows * row_bytes; }
};

// Asks that rows travel in the order in which their receiver's experts need them, and that `gate`
// rise meanwhile. Only with Link::peer_memory, into memory from AllocateShared. The first part's
// `send` then has no blocks, but each token once. Any other parts follow it, in whole blocks.
struct Urgency {
  const int32_t* ids = nullptr;  // For each row sent, `top_k` of the receiver's `experts`, or -1.
  int top_k = 0;
  int experts = 0;
  int32_t* scratch = nullptr;      // Three words for each row of `ids`, and kSpareWords more.
  int32_t* gate = nullptr;         // See Gate. Null asks for nothing.
  const int32_t* slots = nullptr;  // For each token, `top_k` rows that it is sent as, or -1.
  Rows tokens;

  static constexpr int kSpareWords = 1024;
};

// The one collective from which all others are made: block p of rank r's `send` becomes block r of
// rank p's `receive`, for each part and with p = r too. All ranks give the same op, step and sizes.
struct Transfer {
  std::string_view op;  // Has static storage. With `step`, it names the transfer in errors.
  int step = 0;         // The index in its plan.
  std::array<Blocks, 4> parts;
  int part_count = 0;
  // Both null, or on the device the rows in use at the start of each block sent and received. A
  // transport may move the other rows too, whatever they hold.
  const int32_t* send_counts = nullptr;
  const int32_t* receive_counts = nullptr;
  // Blocks and counts go by index in the team. Empty means the whole group.
  std::optional<Team> team;
  Urgency urgency;
};

// One rank's end of a group. One thread uses it at a time, though any may call Abort. Every rank
// makes the same collective calls in the same order.
//
// No wait is endless. A peer that dies, aborts, stays away past the deadline or calls something
// else ends the wait with an Unavailable error that names the call, and the peer where it is known.
// The first failure sticks, and reaches all ranks.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  // Among the ranks of this machine, which share its cores and GPUs.
  virtual int local_rank() const = 0;
  virtual int local_size() const = 0;

  // Collective, between hosts, and blocking: `all` gets each rank's `mine`, of one length, in
  // order. `what` names the call, and ranks that give different names fail. No transfer may be in
  // flight.
  virtual Status AllGather(std::string_view what, std::span<const std::byte> mine,
                           std::span<std::byte> all) = 0;

  // Collective. Readies the transport for this rank's device; all that follows needs it. A later
  // call with another object for the same device is fine; another kind or ordinal is refused.
  virtual Status Attach(std::shared_ptr<Device> device) = 0;

  // "threads", "mpi", "tcp", "nccl" and so on.
  virtual std::string_view transport() const = 0;
  virtual Link link() const = 0;
  // False when Exchange waits on the host, for its peers or for counts.
  virtual bool can_capture() const = 0;
  // The host's own collective stream, on which transfers must then be queued; or null.
  virtual Stream* lent_stream() { return nullptr; }
  virtual std::chrono::milliseconds deadline() const { return std::chrono::seconds(60); }

  // Null unless this rank's kernels can reach their peers' memory.
  virtual cuda::SymmetricHeap* heap() { return nullptr; }
  // Collective, and blocking. Device memory in the heap, which peers write without a copy between.
  virtual StatusOr<Buffer> AllocateShared(int64_t /*bytes*/) {
    return Unsupported("the transport ", transport(), " has no peer memory");
  }

  // Collective. Queues `transfer` on `stream`: when the stream has passed it, `receive` is complete
  // and `send` may be written again.
  virtual Status Exchange(Stream& stream, const Transfer& transfer) = 0;
  // Stream::Synchronize for a stream whose work depends on transfers, replayed ones too. When it
  // returns, with an error or not, no peer and no queued work touches this rank's buffers any more.
  virtual Status Await(Stream& stream) = 0;

  // Collective, before and after a kernel that waits for peers is queued on `stream`. Threads that
  // share a GPU meet here, since loading another kernel could block behind that one.
  virtual Status LineUp(Stream& /*stream*/) { return OkStatus(); }

  // The group's failure, if news of one has come. It waits for nobody.
  virtual Status Poll() { return OkStatus(); }

  // Tells the peers that this rank will not go on, so that they need not wait out the deadline.
  virtual void Abort(const Status& cause) = 0;
};

}  // namespace moe
