#include "ops/ranks/peers.h"

#include <algorithm>

namespace moe {
namespace {

Status CheckCount(const CallSignature& call, int peer, int64_t count) {
  for (size_t part = 0; part < call.rows.size(); ++part) {
    if (count >= 0 && (count <= call.rows[part] || call.row_bytes[part] == 0)) continue;
    return Unavailable("the count for rank ", peer, " is ", count, ", expected 0 to ",
                       call.rows[part], " rows");
  }
  return OkStatus();
}

}  // namespace

Peers::Peers(std::unique_ptr<HostLink> link, const Membership& self,
             std::chrono::milliseconds deadline)
    : link_(std::move(link)),
      self_(self),
      deadline_(deadline),
      messages_(self.size),
      sent_(self.size),
      received_(self.size) {}

Status Peers::Agree(const CallSignature& call, const int32_t* send_counts,
                    const int32_t* receive_counts, const Team& team) {
  for (int peer = 0; peer < self_.size; ++peer) {
    const bool counted = send_counts != nullptr && AreTeammates(team, self_.rank, peer);
    sent_[peer] = {call, counted ? send_counts[team.IndexOf(peer)] : 0};
    MOE_RETURN_IF_ERROR(Fail(call.Failed(CheckCount(call, peer, sent_[peer].rows))));
  }
  received_[self_.rank] = sent_[self_.rank];
  MOE_RETURN_IF_ERROR(Trade(call, [&](int peer) {
    return Messages{std::as_bytes(std::span(&sent_[peer], 1)),
                    std::as_writable_bytes(std::span(&received_[peer], 1))};
  }));
  return Fail(call.Failed(CheckHeaders(call, receive_counts, team)));
}

Status Peers::Trade(const CallSignature& call, absl::FunctionRef<Messages(int peer)> with) {
  MOE_RETURN_IF_ERROR(call.Failed(failure()));
  for (int peer = 0; peer < self_.size; ++peer) {
    if (peer != self_.rank) messages_[peer] = with(peer);
  }
  return Fail(call.Failed(link_->Exchange(messages_, deadline_)));
}

Status Peers::AllGather(std::string_view what, std::span<const std::byte> mine,
                        std::span<std::byte> all) {
  MOE_RETURN_IF_ERROR(CheckAllGather(self_.size, mine, all));
  const CallSignature call = CallSignature::Of(what, std::ssize(mine));
  const auto place = [&](int rank) { return all.subspan(rank * mine.size(), mine.size()); };
  MOE_RETURN_IF_ERROR(Agree(call));
  std::ranges::copy(mine, place(self_.rank).begin());
  return Trade(call, [&](int peer) { return Messages{mine, place(peer)}; });
}

Status Peers::Poll(const CallSignature& call) {
  return Trade(call, [](int /*peer*/) { return Messages{}; });
}

Status Peers::Fail(const Status& status) {
  if (status.ok()) return status;
  {
    const std::lock_guard lock(mutex_);
    if (!failure_.ok()) return status;
    failure_ = Unavailable(status.message());
  }
  link_->Abort(std::string(status.message()));
  return status;
}

Status Peers::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

Status Peers::CheckHeaders(const CallSignature& call, const int32_t* receive_counts,
                           const Team& team) const {
  for (int peer = 0; peer < self_.size; ++peer) {
    const Header& header = received_[peer];
    if (header.call != call) return Disagreement(self_.rank, call, peer, header.call);
    if (receive_counts == nullptr || !AreTeammates(team, self_.rank, peer)) continue;
    if (const int32_t expected = receive_counts[team.IndexOf(peer)]; header.rows != expected) {
      return Unavailable("rank ", peer, " sends ", header.rows, " rows where rank ", self_.rank,
                         " expects ", expected);
    }
  }
  return OkStatus();
}

}  // namespace moe
