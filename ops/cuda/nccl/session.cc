#include "ops/cuda/nccl/session.h"

#include <system_error>
#include <utility>
#include <vector>

#include "ops/base/logging.h"
#include "ops/ranks/vigil.h"

namespace moe::cuda {
namespace {

constexpr std::chrono::seconds kTimeToClose{10};

// What each rank tells the others before NCCL starts. Only rank 0's id counts.
struct Offer {
  ncclUniqueId id;
  int32_t version;
  int32_t lent;
};

Status CheckOffers(std::span<const Offer> offers) {
  for (size_t rank = 1; rank < offers.size(); ++rank) {
    if (offers[rank].version != offers[0].version) {
      return Unsupported("rank ", rank, " has NCCL ",
                         NcclLibrary::VersionText(offers[rank].version), " where rank 0 has ",
                         NcclLibrary::VersionText(offers[0].version));
    }
    MOE_REQUIRE(offers[rank].lent == offers[0].lent, "only one of ranks 0 and ", rank,
                " was lent an NCCL communicator");
  }
  return OkStatus();
}

bool Accepted(ncclResult_t result) { return result == ncclSuccess || result == ncclInProgress; }

}  // namespace

StatusOr<std::unique_ptr<NcclSession>> NcclSession::Open(const NcclLibrary& nccl, Peers& peers,
                                                         int ordinal, ncclComm_t lent) {
  auto session = std::make_unique<NcclSession>(nccl, peers, ordinal, lent);
  Offer mine = {.id = {}, .version = nccl.version, .lent = lent != nullptr};
  if (lent != nullptr) {
    MOE_RETURN_IF_ERROR(session->CheckLent());
  } else if (peers.self().rank == 0) {
    MOE_RETURN_IF_ERROR(Within("starting NCCL", session->Check(nccl.new_id(&mine.id))));
  }
  std::vector<Offer> offers(peers.self().size);
  MOE_RETURN_IF_ERROR(peers.AllGather("starting NCCL", std::as_bytes(std::span(&mine, 1)),
                                      std::as_writable_bytes(std::span(offers))));
  MOE_RETURN_IF_ERROR(CheckOffers(offers));
  if (lent == nullptr) MOE_RETURN_IF_ERROR(peers.Fail(session->Create(offers[0].id)));
  return session;
}

NcclSession::~NcclSession() {
  // An abort would drop what NCCL's threads have yet to send for a finished transfer.
  Close(peers_.failure().ok() ? nccl_.destroy : nccl_.abort);
  if (!closer_.joinable()) return;
  if (closed_.wait_for(kTimeToClose) == std::future_status::ready) {
    closer_.join();
  } else {
    Log(Severity::kWarning, "NCCL is still closing; a CUDA graph that holds a transfer keeps it");
    closer_.detach();
  }
}

Status NcclSession::Queue(const CallSignature& call, std::span<const NcclTrade> trades,
                          cudaStream_t stream) {
  {
    const std::lock_guard lock(mutex_);
    if (comm_ == nullptr) return call.Failed(Unavailable("the group was aborted"));
    MOE_RETURN_IF_ERROR(call.Failed(Check(nccl_.start_group())));
    Status status;
    for (const auto& [peer, messages] : trades) {
      const auto& [send, receive] = messages;
      if (status.ok() && !send.empty()) {
        status = Check(nccl_.send(send.data(), send.size(), ncclUint8, peer, comm_, stream));
      }
      if (status.ok() && !receive.empty()) {
        status =
            Check(nccl_.receive(receive.data(), receive.size(), ncclUint8, peer, comm_, stream));
      }
    }
    status.Update(Check(nccl_.end_group()));
    MOE_RETURN_IF_ERROR(call.Failed(status));
  }
  return Settle(call);
}

Status NcclSession::Poll(const CallSignature& call) { return call.Failed(Settled().status()); }

Status NcclSession::Create(const ncclUniqueId& id) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  if (nccl_.can_cap_blocks()) {
    config.maxCTAs = kNcclBlocks;
  } else {
    Log(Severity::kWarning, "NCCL ", NcclLibrary::VersionText(nccl_.version),
        " lacks maxCTAs, so its transfers may take more multiprocessors than are left to them");
  }
  const CallSignature call = CallSignature::Of("starting NCCL", 0);
  const Membership& self = peers_.self();
  MOE_RETURN_IF_ERROR(call.Failed(Check(nccl_.create(&comm_, self.size, id, self.rank, &config))));
  return Settle(call);
}

Status NcclSession::CheckLent() const {
  int size = 0;
  int rank = 0;
  int ordinal = 0;
  MOE_RETURN_IF_ERROR(Check(nccl_.size(comm_, &size)));
  MOE_RETURN_IF_ERROR(Check(nccl_.rank(comm_, &rank)));
  MOE_RETURN_IF_ERROR(Check(nccl_.device(comm_, &ordinal)));
  const Membership& self = peers_.self();
  MOE_REQUIRE(size == self.size && rank == self.rank && ordinal == ordinal_,
              "the lent NCCL communicator is rank ", rank, " of ", size, " on GPU ", ordinal,
              ", expected rank ", self.rank, " of ", self.size, " on GPU ", ordinal_);
  return OkStatus();
}

Status NcclSession::Settle(const CallSignature& call) {
  for (Vigil vigil(peers_.deadline());; vigil.Pause()) {
    const StatusOr<bool> settled = Settled();
    if (!settled.ok() || *settled) return call.Failed(settled.status());
    if (vigil.drowsy()) MOE_RETURN_IF_ERROR(peers_.Poll(call));
    if (vigil.expired()) {
      return call.Failed(
          Unavailable("NCCL did not reach the peers within ", Seconds(peers_.deadline())));
    }
  }
}

StatusOr<bool> NcclSession::Settled() {
  const std::lock_guard lock(mutex_);
  if (comm_ == nullptr) return Unavailable("the group was aborted");
  ncclResult_t state = ncclSuccess;
  MOE_RETURN_IF_ERROR(Check(nccl_.state(comm_, &state)));
  MOE_RETURN_IF_ERROR(Check(state));
  return state == ncclSuccess;
}

Status NcclSession::Check(ncclResult_t result) const {
  if (Accepted(result)) return OkStatus();
  const std::string_view detail = nccl_.last_error(nullptr);
  return Unavailable("NCCL failed: ", nccl_.describe_result(result), detail.empty() ? "" : ": ",
                     detail);
}

// Destroying and aborting both block until every CUDA graph that holds a transfer is gone, so they
// get a thread of their own. An abort releases the kernels first.
void NcclSession::Close(ncclResult_t (*how)(ncclComm_t)) {
  const std::lock_guard lock(mutex_);
  ncclComm_t comm = std::exchange(comm_, nullptr);
  if (comm == nullptr || !owned_) return;
  std::packaged_task<void()> close([how, comm, ordinal = ordinal_] {
    cudaSetDevice(ordinal);
    how(comm);
  });
  closed_ = close.get_future();
  try {
    closer_ = std::thread(std::move(close));
  } catch (const std::system_error&) {
    how(comm);
  }
}

}  // namespace moe::cuda
