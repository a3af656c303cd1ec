#pragma once

// What a back end from outside is made with.

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ops/device/device.h"
#include "ops/select/kernel_table.h"

namespace moe {

// A device that is another one, except for its description and the kernels that it overrides.
class DerivedDevice : public Device {
 public:
  const DeviceInfo& info() const override { return info_; }
  const KernelTable& kernels() const override { return kernels_; }

  StatusOr<int64_t> FreeBytes() override { return base_->FreeBytes(); }
  StatusOr<Buffer> Allocate(int64_t bytes, Memory memory) override {
    return base_->Allocate(bytes, memory);
  }
  StatusOr<std::unique_ptr<Stream>> CreateStream(Priority priority) override {
    return base_->CreateStream(priority);
  }
  StatusOr<std::unique_ptr<Event>> CreateEvent() override { return base_->CreateEvent(); }
  StatusOr<std::unique_ptr<Timestamp>> CreateTimestamp() override {
    return base_->CreateTimestamp();
  }
  Status WithNativeStream(void* native, const std::function<Status(Stream&)>& queue) override {
    return base_->WithNativeStream(native, queue);
  }
  bool IsCapturing(void* native) override { return base_->IsCapturing(native); }
  Status Apart(const std::function<Status(Stream&)>& work) override { return base_->Apart(work); }
  StatusOr<Buffer> AllocateFor(Stream& stream, int64_t bytes) override {
    return base_->AllocateFor(stream, bytes);
  }
  StatusOr<double> Time(Stream& stream, const std::function<Status()>& queue) override {
    return base_->Time(stream, queue);
  }

 protected:
  // `overrides` go ahead of the variants of `base`, and replace those of the same name.
  DerivedDevice(std::unique_ptr<Device> base, std::string kind, std::vector<Variant> overrides);

  // For the constructor.
  KernelTable& table() { return kernels_; }

 private:
  std::unique_ptr<Device> base_;
  DeviceInfo info_;
  KernelTable kernels_;
};

// `threads` is 0 where the user has left it open.
using DeviceOpener = std::function<StatusOr<std::unique_ptr<Device>>(int ordinal, int threads)>;

// Makes `kind` and `kind:N` names of devices, for every target that is opened later. Thread-safe.
Status RegisterBackEnd(std::string kind, DeviceOpener opener);
// Null when none of that kind has been registered.
DeviceOpener FindBackEnd(std::string_view kind);
std::vector<std::string> RegisteredBackEnds();

}  // namespace moe
