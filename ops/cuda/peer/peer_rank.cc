#include "ops/cuda/peer/peer_rank.h"

#include <algorithm>
#include <cstdlib>
#include <mutex>

#include "ops/cuda/cuda_stream.h"
#include "ops/cuda/heap/agreeing.h"
#include "ops/cuda/heap/neighbours.h"
#include "ops/cuda/peer/courier.h"
#include "ops/cuda/peer/delivery.h"
#include "ops/ranks/signature.h"
#include "ops/ranks/vigil.h"

namespace moe::cuda {
namespace {

constexpr Link kPeerLink = {
    .bytes_per_second = 1.5e11, .latency_seconds = 1.5e-5, .peer_memory = true};

// Streams beyond this many share queues, in which a kernel can stand behind one that waits for it.
int HardwareQueues() {
  const char* given = std::getenv("CUDA_DEVICE_MAX_CONNECTIONS");
  return given != nullptr ? static_cast<int>(std::strtol(given, nullptr, 10)) : 8;
}
constexpr int kQueuesARank = 4;  // Its two streams, and as many for a graph.

class PeerRank final : public Communicator {
 public:
  PeerRank(std::shared_ptr<Communicator> host, const PeerOptions& options)
      : host_(std::move(host)), options_(options) {}

  int rank() const override { return host_->rank(); }
  int size() const override { return host_->size(); }
  int local_rank() const override { return host_->local_rank(); }
  int local_size() const override { return host_->local_size(); }
  std::string_view transport() const override { return heap_ ? "peer" : host_->transport(); }
  bool can_capture() const override { return heap_ ? can_capture_ : host_->can_capture(); }
  Stream* lent_stream() override { return host_->lent_stream(); }
  std::chrono::milliseconds deadline() const override { return options_.deadline; }
  SymmetricHeap* heap() override { return heap_.get(); }

  Link link() const override { return heap_ ? LinkOver(*heap_) : host_->link(); }

  Status AllGather(std::string_view what, std::span<const std::byte> mine,
                   std::span<std::byte> all) override {
    return host_->AllGather(what, mine, all);
  }

  Status Attach(std::shared_ptr<Device> device) override {
    if (heap_) return CheckSameDevice(*device_, *device);
    if (!declined_) {
      Status status = Connect(device);
      if (options_.required) return Within("peer memory was asked for", status);
      if (!absl::IsUnimplemented(status)) return status;
      declined_ = true;
    }
    return host_->Attach(std::move(device));
  }

  StatusOr<Buffer> AllocateShared(int64_t bytes) override {
    if (!heap_) return host_->AllocateShared(bytes);
    // Ranks may have chosen kernels with different workspaces.
    MOE_ASSIGN_OR_RETURN(const auto all, GatherOrFail(HeapRanks::Of(*host_), "sharing an arena",
                                                      StatusOr<int64_t>(bytes)));
    MOE_ASSIGN_OR_RETURN(std::shared_ptr<SymmetricBuffer> buffer,
                         heap_->Allocate(std::ranges::max(all)));
    return Buffer(buffer->data(), [buffer](std::byte*) mutable { buffer.reset(); });
  }

  Status Exchange(Stream& stream, const Transfer& transfer) override {
    if (!heap_) return host_->Exchange(stream, transfer);
    MOE_RETURN_IF_ERROR(CheckTransfer(transfer));
    MOE_RETURN_IF_ERROR(CheckTeam(transfer, size()));
    if (!heap_->Check().ok()) return CallSignature::Of(transfer).Failed(Poll());
    return AbortUnlessOk(courier_->Exchange(stream, transfer, [&] {
      return MustLineUp(stream) ? host_->AllGather(Cat(CallSignature::Of(transfer)), {}, {})
                                : OkStatus();
    }));
  }

  Status LineUp(Stream& stream) override {
    if (!MustLineUp(stream)) return OkStatus();
    return AbortUnlessOk(host_->AllGather("a kernel that waits for its peers", {}, {}));
  }

  // Every wait on the device has a deadline of its own, so the stream always empties.
  Status Await(Stream& stream) override {
    if (!heap_) return host_->Await(stream);
    const Queue& queue = CudaStream::QueueOf(stream);
    const DeviceScope scope(queue.chip.ordinal);
    for (const Vigil vigil(deadline()); cudaStreamQuery(queue.stream) == cudaErrorNotReady;
         vigil.Pause()) {
      cudaGetLastError();  // Or a later launch could report it.
      if (vigil.drowsy() && !host_->Poll().ok()) heap_->Abort();
    }
    MOE_RETURN_IF_ERROR(AbortUnlessOk(stream.Synchronize()));
    return heap_->Check().ok() ? OkStatus() : Poll();
  }

  Status Poll() override {
    if (!heap_) return host_->Poll();
    if (!failure_.ok()) return failure_;
    // The most telling cause comes first.
    Status cause = courier_->Dissent();
    cause.Update(host_->Poll());
    cause.Update(heap_->Check());
    return failure_ = AbortUnlessOk(courier_->Blamed(cause));
  }

  void Abort(const Status& cause) override {
    host_->Abort(cause);
    const std::lock_guard lock(heap_mutex_);
    if (heap_) heap_->Abort();
  }

 private:
  Link LinkOver(const SymmetricHeap& heap) const {
    Link link = Overridden(kPeerLink, options_.link);
    link.multiprocessors = peer::MultiprocessorsFor(link.bytes_per_second);
    link.sharers = heap.ranks_per_gpu();
    return link;
  }

  // Collective. Unsupported on all ranks, which leaves the group sound, or on none.
  Status Connect(const std::shared_ptr<Device>& device) {
    const DeviceInfo& info = device->info();
    if (info.kind != "cuda") return Unsupported("a ", info.kind, " device has none");
    const DeviceScope scope(info.ordinal);
    const HeapRanks ranks = HeapRanks::Of(*host_);
    MOE_RETURN_IF_ERROR(
        AllGather(options_.required ? "requiring peer memory" : "trying peer memory", {}, {}));
    if (!options_.required && local_size() == size()) {
      MOE_ASSIGN_OR_RETURN(const Neighbours neighbours, Neighbours::Survey(ranks, info.ordinal));
      if (neighbours.ranks_per_gpu > 1) return Unsupported("ranks share a GPU");
    }
    MOE_ASSIGN_OR_RETURN(auto heap, SymmetricHeap::Create(ranks, info.ordinal, deadline()));
    MOE_ASSIGN_OR_RETURN(courier_, peer::Courier::Create(*heap, ranks, *device, LinkOver(*heap)));
    device_ = device;
    lines_up_ = heap->one_process() && heap->ranks_per_gpu() > 1;
    can_capture_ = !lines_up_ || kQueuesARank * heap->ranks_per_gpu() <= HardwareQueues();
    {
      const std::lock_guard lock(heap_mutex_);
      heap_ = std::move(heap);
    }
    return Greet();
  }

  // Shows now that the ranks reach each other, and loads the kernels.
  Status Greet() {
    MOE_ASSIGN_OR_RETURN(const auto stream, device_->CreateStream(Priority::kHigh));
    Status status = Exchange(*stream, {.op = "connecting peer memory", .step = -1});
    status.Update(Await(*stream));
    return status;
  }

  bool MustLineUp(Stream& stream) const {
    return lines_up_ && !device_->IsCapturing(CudaStream::QueueOf(stream).stream);
  }

  Status AbortUnlessOk(const Status& status) {
    if (!status.ok()) Abort(status);
    return status;
  }

  std::shared_ptr<Communicator> host_;
  PeerOptions options_;
  Status failure_;
  bool declined_ = false;
  bool lines_up_ = false;
  bool can_capture_ = false;
  std::shared_ptr<Device> device_;
  std::mutex heap_mutex_;  // Keeps another thread's Abort from meeting Attach.
  std::unique_ptr<SymmetricHeap> heap_;
  std::unique_ptr<peer::Courier> courier_;
};

}  // namespace

std::shared_ptr<Communicator> WithPeerMemory(std::shared_ptr<Communicator> rank,
                                             const PeerOptions& options) {
  return std::make_shared<PeerRank>(std::move(rank), options);
}

}  // namespace moe::cuda
