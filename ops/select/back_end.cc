#include "ops/select/back_end.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "absl/strings/ascii.h"

namespace moe {
namespace {

struct BackEnds {
  static BackEnds& Get() {
    static auto* const all = new BackEnds;  // Outlives every thread that may still open a device.
    return *all;
  }

  std::mutex mutex;
  std::map<std::string, DeviceOpener, std::less<>> openers;
};

}  // namespace

DerivedDevice::DerivedDevice(std::unique_ptr<Device> base, std::string kind,
                             std::vector<Variant> overrides)
    : base_(std::move(base)), info_(base_->info()), kernels_(info_.platform) {
  info_.kind = std::move(kind);
  for (Variant& variant : overrides) kernels_.Add(std::move(variant));
  kernels_.Inherit(base_->kernels());
}

Status RegisterBackEnd(std::string kind, DeviceOpener opener) {
  MOE_REQUIRE(!kind.empty() && std::ranges::all_of(kind, absl::ascii_isalnum),
              "a kind of device is ", Quoted(kind), ", expected letters and digits");
  BackEnds& all = BackEnds::Get();
  const std::lock_guard lock(all.mutex);
  MOE_REQUIRE(kind != "auto" && kind != "cpu" && kind != "cuda" && !all.openers.contains(kind),
              "there is already a kind of device ", Quoted(kind));
  all.openers.emplace(std::move(kind), std::move(opener));
  return OkStatus();
}

DeviceOpener FindBackEnd(std::string_view kind) {
  BackEnds& all = BackEnds::Get();
  const std::lock_guard lock(all.mutex);
  const auto found = all.openers.find(kind);
  return found == all.openers.end() ? nullptr : found->second;
}

std::vector<std::string> RegisteredBackEnds() {
  BackEnds& all = BackEnds::Get();
  const std::lock_guard lock(all.mutex);
  std::vector<std::string> kinds;
  kinds.reserve(all.openers.size());
  for (const auto& [kind, opener] : all.openers) kinds.push_back(kind);
  return kinds;
}

}  // namespace moe
