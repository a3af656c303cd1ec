#pragma once

#include <chrono>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/functional/function_ref.h"
#include "ops/ranks/host_link.h"
#include "ops/ranks/signature.h"

namespace moe {

// The other processes of a group, as one of them reaches them over its host link. It keeps the
// group's first failure. One thread uses it at a time, though any may call Fail and failure.
class Peers {
 public:
  Peers(std::unique_ptr<HostLink> link, const Membership& self, std::chrono::milliseconds deadline);

  const Membership& self() const { return self_; }
  const std::string& link_name() const { return link_->name(); }
  std::chrono::milliseconds deadline() const { return deadline_; }

  // Collective. Fails unless all ranks make `call`, and each sends as many rows as its receiver
  // expects. The counts are in host memory, one for each rank of `team`, or null.
  Status Agree(const CallSignature& call, const int32_t* send_counts = nullptr,
               const int32_t* receive_counts = nullptr, const Team& team = {});
  // Collective, after Agree. Trades `with(peer)` with each of the other ranks.
  Status Trade(const CallSignature& call, absl::FunctionRef<Messages(int peer)> with);
  Status AllGather(std::string_view what, std::span<const std::byte> mine,
                   std::span<std::byte> all);
  // Fails, as part of `call`, if a peer is known to have failed. It waits for nobody.
  Status Poll(const CallSignature& call);

  // Returns `status`. If it is the first error, it is kept and the peers are told.
  Status Fail(const Status& status);
  Status failure() const;

 private:
  struct Header {
    CallSignature call;
    int64_t rows = 0;
  };

  Status CheckHeaders(const CallSignature& call, const int32_t* receive_counts,
                      const Team& team) const;

  std::unique_ptr<HostLink> link_;
  Membership self_;
  std::chrono::milliseconds deadline_;
  std::vector<Messages> messages_;
  std::vector<Header> sent_;
  std::vector<Header> received_;

  mutable std::mutex mutex_;
  Status failure_;
};

}  // namespace moe
