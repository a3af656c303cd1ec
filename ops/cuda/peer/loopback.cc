#include "ops/cuda/peer/loopback.h"

#include <algorithm>

#include "ops/cuda/cuda_stream.h"
#include "ops/cuda/peer/delivery.h"

namespace moe::cuda::peer {
namespace {

// No wait here is for anything but this GPU.
constexpr std::chrono::seconds kDeadline{5};

struct Fittings {
  Desk desk;
  Logbook logbook;
};

Status GatherAlone(std::string_view /*what*/, std::span<const std::byte> mine,
                   std::span<std::byte> all) {
  std::ranges::copy(mine, all.begin());
  return OkStatus();
}

}  // namespace

StatusOr<std::unique_ptr<Loopback>> Loopback::Create(int ordinal, int ranks, const Link& link) {
  auto loopback = std::make_unique<Loopback>();
  MOE_ASSIGN_OR_RETURN(loopback->heap_,
                       SymmetricHeap::Create({.all_gather = GatherAlone}, ordinal, kDeadline));
  MOE_ASSIGN_OR_RETURN(loopback->memory_, loopback->heap_->Allocate(sizeof(Fittings)));
  auto* const fittings = reinterpret_cast<Fittings*>(loopback->memory_->data());
  Signals& signals = loopback->signals_;
  MOE_ASSIGN_OR_RETURN(signals.context, loopback->heap_->BareContext({}));
  signals.context.size = ranks;
  signals.desk = &fittings->desk;
  for (int rank = 0; rank < ranks; ++rank)
    signals.in[rank] = signals.out[rank] = &fittings->desk.from[rank];
  loopback->logbook_ = &fittings->logbook;
  loopback->link_ = link;
  return loopback;
}

Status Loopback::Exchange(Stream& stream, const Transfer& transfer) const {
  const Queue& queue = CudaStream::QueueOf(stream);
  const DeviceScope scope(queue.chip.ordinal);
  // Any address is within reach, so offsets may count from any.
  tiles::Region all{.own = memory_->data()};
  std::ranges::fill(all.bases, all.own);
  Delivery delivery = Direct(signals_, transfer, all);
  delivery.logbook = logbook_;
  delivery.pace = {static_cast<float>(1e9 / link_.bytes_per_second),
                   static_cast<Word>(1e9 * link_.latency_seconds)};
  delivery.alone = true;
  const cudaError_t error = Send(queue, delivery, BlocksFor(delivery, link_));
  return Check(error != cudaSuccess ? error : Receive(queue, delivery), "launching a transfer");
}

}  // namespace moe::cuda::peer
