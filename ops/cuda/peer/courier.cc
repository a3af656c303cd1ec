#include "ops/cuda/peer/courier.h"

#include <bit>

#include "ops/cuda/cuda_stream.h"
#include "ops/cuda/heap/agreeing.h"
#include "ops/cuda/peer/delivery.h"
#include "ops/ranks/signature.h"

namespace moe::cuda::peer {
namespace {

constexpr int64_t kInboxBytes = int64_t{32} << 20;

CallSignature SignatureOf(const Stamp& stamp) { return std::bit_cast<CallSignature>(stamp); }
Status Launched(cudaError_t error) { return Check(error, "launching a transfer"); }

}  // namespace

StatusOr<std::unique_ptr<Courier>> Courier::Create(SymmetricHeap& heap, const HeapRanks& ranks,
                                                   Device& device, const Link& link) {
  std::unique_ptr<Courier> courier(new Courier(heap, link));
  StatusOr<Buffer> logbook = device.Allocate(sizeof(Logbook), Memory::kStaging);
  MOE_RETURN_IF_ERROR(AllSucceed(ranks, "starting a transport", logbook.status()));
  courier->logbook_ = *std::move(logbook);
  new (courier->logbook_.get()) Logbook();
  MOE_ASSIGN_OR_RETURN(courier->desks_, heap.Allocate(sizeof(Desk)));
  MOE_ASSIGN_OR_RETURN(courier->inboxes_, heap.Allocate(kInboxBytes));
  return courier;
}

Status Courier::Exchange(Stream& stream, const Transfer& transfer,
                         absl::FunctionRef<Status()> line_up) {
  const Queue& queue = CudaStream::QueueOf(stream);
  const DeviceScope scope(queue.chip.ordinal);
  const Team team = TeamOf(transfer, heap_.size());
  MOE_ASSIGN_OR_RETURN(const Signals signals, SignalsOf(team));
  if (const auto landing = LandingOf(transfer, team)) {
    Delivery delivery = Direct(signals, transfer, *landing);
    return Deliver(queue, delivery, line_up);
  }

  MOE_REQUIRE(transfer.urgency.gate == nullptr, transfer.op,
              " raises a gate, which needs an arena in peer memory");
  const tiles::Region inbox = inboxes_->RegionOf(team);
  for (int64_t round = 0; round < RoundsThrough(transfer, team.size, inbox.bytes); ++round) {
    Delivery delivery = Staged(signals, transfer, inbox, round);
    MOE_RETURN_IF_ERROR(Deliver(queue, delivery, line_up));
    MOE_RETURN_IF_ERROR(Launched(Unpack(queue, delivery, BlocksFor(delivery, link_))));
  }
  return OkStatus();
}

Status Courier::Deliver(const Queue& queue, Delivery& delivery,
                        absl::FunctionRef<Status()> line_up) const {
  delivery.alone = link_.sharers == 1;
  delivery.logbook = &logbook();
  MOE_RETURN_IF_ERROR(line_up());
  MOE_RETURN_IF_ERROR(Launched(Send(queue, delivery, BlocksFor(delivery, link_))));
  MOE_RETURN_IF_ERROR(line_up());
  return Launched(Receive(queue, delivery));
}

StatusOr<Signals> Courier::SignalsOf(const Team& team) const {
  Signals signals{.desk = reinterpret_cast<Desk*>(desks_->data())};
  MOE_ASSIGN_OR_RETURN(signals.context, heap_.BareContext(team));
  const tiles::Region desks = desks_->RegionOf(team);
  for (int index = 0; index < team.size; ++index) {
    signals.out[index] = &desks.On(index, signals.desk)->from[heap_.rank()];
    signals.in[index] = &signals.desk->from[team.Member(heap_.rank(), index)];
  }
  return signals;
}

std::optional<tiles::Region> Courier::LandingOf(const Transfer& transfer, const Team& team) const {
  std::optional<tiles::Region> landing;
  for (const Blocks& part : std::span(transfer.parts).first(transfer.part_count)) {
    if (part.bytes() == 0) continue;
    if (!landing) landing = heap_.Find(part.receive, team);
    if (!landing || !landing->Holds(part.receive, team.size * part.bytes())) return std::nullopt;
  }
  // A gate must rise even when no bytes travel, and for those any place will do.
  return !landing && transfer.urgency.gate != nullptr ? inboxes_->RegionOf(team) : landing;
}

Status Courier::Dissent() const {
  const Word dissenter = tiles::LoadAcquire(&logbook().dissenter);
  if (dissenter == 0) return OkStatus();
  const int rank = heap_.rank();
  const int peer = static_cast<int>(dissenter - 1);
  const Terms& ours = logbook().ours;
  const Terms& theirs = logbook().theirs;
  if (SignatureOf(ours.call) != SignatureOf(theirs.call))
    return Disagreement(rank, SignatureOf(ours.call), peer, SignatureOf(theirs.call));
  if (ours.rows != theirs.rows) {
    return Unavailable("rank ", rank, " sends ", ours.rows, " rows where rank ", peer, " expects ",
                       theirs.rows);
  }
  return Unavailable("rank ", peer, " runs another context or plan than rank ", rank);
}

Status Courier::Blamed(const Status& cause) const {
  return tiles::LoadAcquire(&logbook().noted) != 0 ? SignatureOf(logbook().call).Failed(cause)
                                                   : cause;
}

}  // namespace moe::cuda::peer
