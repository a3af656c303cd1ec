#include "ops/ranks/host_carrier.h"

#include <algorithm>
#include <mutex>
#include <vector>

namespace moe {
namespace {

constexpr Link kBetweenProcesses = {.bytes_per_second = 2e9, .latency_seconds = 1e-4};

// The transfers that have been queued and not yet begun, oldest first. It keeps its memory, and so
// allocates only when more are queued at once than ever before.
class Backlog {
 public:
  void Push(const Transfer& transfer) {
    const std::lock_guard lock(mutex_);
    if (transfers_.size() == transfers_.capacity()) {
      transfers_.erase(transfers_.begin(), transfers_.begin() + begun_);
      begun_ = 0;
    }
    transfers_.push_back(transfer);
  }
  Transfer Pop() {
    const std::lock_guard lock(mutex_);
    return transfers_[begun_++];
  }

 private:
  std::mutex mutex_;
  std::vector<Transfer> transfers_;
  ptrdiff_t begun_ = 0;
};

class HostCarrier final : public Carrier {
 public:
  explicit HostCarrier(Peers& peers) : peers_(peers) {}

  std::string_view transport() const override { return peers_.link_name(); }
  Link link() const override { return kBetweenProcesses; }
  bool can_capture() const override { return false; }

  Status Exchange(Stream& stream, const Transfer& transfer) override {
    backlog_.Push(transfer);
    return stream.Launch(move_next_, {});
  }
  // Each transfer has its own deadline, on the stream's thread.
  Status Await(Stream& stream) override { return stream.Synchronize(); }

 private:
  Status Move(const Transfer& transfer) {
    const CallSignature call = CallSignature::Of(transfer);
    const Team team = TeamOf(transfer, peers_.self().size);
    MOE_RETURN_IF_ERROR(peers_.Agree(call, transfer.send_counts, transfer.receive_counts, team));
    for (const Blocks& part : std::span(transfer.parts).first(transfer.part_count)) {
      const auto with = [&](int peer) {
        if (!AreTeammates(team, peers_.self().rank, peer)) return Messages{};
        return Messages{BlockFor(part, team.IndexOf(peer), transfer.send_counts),
                        BlockFrom(part, team.IndexOf(peer), transfer.receive_counts)};
      };
      MOE_RETURN_IF_ERROR(peers_.Trade(call, with));
      const Messages own = with(peers_.self().rank);
      std::ranges::copy(own.send, own.receive.begin());
    }
    return OkStatus();
  }

  Peers& peers_;
  Backlog backlog_;
  Kernel move_next_ = {
      [this](Stream& /*stream*/, const Call& /*call*/) { return Move(backlog_.Pop()); }};
};

}  // namespace

std::unique_ptr<Carrier> CreateHostCarrier(Peers& peers) {
  return std::make_unique<HostCarrier>(peers);
}

}  // namespace moe
