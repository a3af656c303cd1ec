#include "ops/ranks/processes.h"

#include <mutex>

#include "ops/ranks/host_carrier.h"

namespace moe {
namespace {

class ProcessRank final : public Communicator {
 public:
  ProcessRank(std::unique_ptr<HostLink> link, const Membership& self, ProcessOptions options)
      : options_(std::move(options)),
        peers_(std::move(link), self, options_.deadline),
        carrier_(CreateHostCarrier(peers_)) {}

  int rank() const override { return peers_.self().rank; }
  int size() const override { return peers_.self().size; }
  int local_rank() const override { return peers_.self().local_rank; }
  int local_size() const override { return peers_.self().local_size; }
  std::string_view transport() const override { return carrier_->transport(); }
  Link link() const override { return Overridden(carrier_->link(), options_.link); }
  bool can_capture() const override { return carrier_->can_capture(); }
  Stream* lent_stream() override { return carrier_->lent_stream(); }
  std::chrono::milliseconds deadline() const override { return peers_.deadline(); }

  Status AllGather(std::string_view what, std::span<const std::byte> mine,
                   std::span<std::byte> all) override {
    return peers_.AllGather(what, mine, all);
  }

  Status Attach(std::shared_ptr<Device> device) override {
    if (device_ != nullptr) return CheckSameDevice(*device_, *device);
    const DeviceInfo& info = device->info();
    MOE_RETURN_IF_ERROR(
        peers_.Agree(CallSignature::Of(Cat("attaching a ", info.kind, " device"), 0)));
    if (!info.shares_host_memory) MOE_RETURN_IF_ERROR(peers_.Fail(UseGpuCarrier(*device)));
    device_ = std::move(device);
    return OkStatus();
  }

  Status Exchange(Stream& stream, const Transfer& transfer) override {
    MOE_REQUIRE(device_ != nullptr, transfer.op, " needs a device, and none is attached");
    MOE_RETURN_IF_ERROR(CheckTransfer(transfer));
    MOE_RETURN_IF_ERROR(CheckTeam(transfer, size()));
    if (const Status earlier = peers_.failure(); !earlier.ok()) {
      return CallSignature::Of(transfer).Failed(earlier);
    }
    return AbortUnlessOk(carrier_->Exchange(stream, transfer));
  }

  Status Await(Stream& stream) override {
    MOE_RETURN_IF_ERROR(AbortUnlessOk(carrier_->Await(stream)));
    return peers_.failure();
  }

  Status Poll() override {
    peers_.Poll(CallSignature::Of("waiting", 0)).IgnoreError();
    return peers_.failure();
  }

  void Abort(const Status& cause) override {
    AbortUnlessOk(Unavailable(cause.message())).IgnoreError();
  }

 private:
  Status UseGpuCarrier(Device& device) {
    if (!options_.open_gpu_carrier) {
      return Unsupported("processes on GPUs need NCCL, and this build was made without nccl.h");
    }
    MOE_ASSIGN_OR_RETURN(auto carrier, options_.open_gpu_carrier(peers_, device));
    const std::lock_guard lock(carrier_mutex_);
    carrier_ = std::move(carrier);
    return OkStatus();
  }

  Status AbortUnlessOk(const Status& status) {
    if (peers_.Fail(status).ok()) return status;
    const std::lock_guard lock(carrier_mutex_);
    carrier_->Abort();
    return status;
  }

  ProcessOptions options_;
  Peers peers_;
  std::shared_ptr<Device> device_;
  std::mutex carrier_mutex_;  // Keeps another thread's Abort from meeting Attach.
  std::unique_ptr<Carrier> carrier_;
};

}  // namespace

StatusOr<std::shared_ptr<Communicator>> CreateProcessRank(std::unique_ptr<HostLink> link,
                                                          const Membership& self,
                                                          ProcessOptions options) {
  MOE_RETURN_IF_ERROR(CheckMembership(self));
  return std::make_shared<ProcessRank>(std::move(link), self, std::move(options));
}

Status CheckMembership(const Membership& self) {
  MOE_REQUIRE(self.size >= 1 && self.size <= kMaxRanks, "the group's size is ", self.size,
              ", expected 1 to ", kMaxRanks);
  MOE_REQUIRE(self.rank >= 0 && self.rank < self.size, "the rank is ", self.rank,
              ", expected 0 to ", self.size - 1);
  MOE_REQUIRE(self.local_size >= 1 && self.local_size <= self.size, "the local size is ",
              self.local_size, ", expected 1 to ", self.size);
  MOE_REQUIRE(self.local_rank >= 0 && self.local_rank < self.local_size, "the local rank is ",
              self.local_rank, ", expected 0 to ", self.local_size - 1);
  return OkStatus();
}

}  // namespace moe
