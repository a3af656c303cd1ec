#include "ops/select/verdicts.h"

#include <array>

namespace moe {

std::string_view NameOf(Verdict::Kind kind) {
  constexpr std::array<std::string_view, 3> kNames = {"deferred", "passed", "failed"};
  return kNames[static_cast<size_t>(kind)];
}

std::string FingerprintOf(const Device& device) {
  const DeviceInfo& info = device.info();
  std::string text = Cat(info.kind, ":", info.ordinal, "; ", info.platform.model, "; ",
                         info.platform.architecture);
  for (const Library& library : info.platform.libraries) {
    text += Cat("; ", library.name, " ", VersionText(library.version));
  }
  std::string variants;
  for (const Variant* variant : device.kernels().All()) {
    variants.append(variant->op).append(variant->name).append(std::to_string(variant->index));
  }
  return Cat(text, "; variants ", std::hash<std::string>()(variants));
}

std::shared_ptr<Verdicts> Verdicts::Of(const Device& device) {
  struct Registry {
    std::mutex mutex;
    std::map<std::string, std::shared_ptr<Verdicts>> devices;
  };
  static auto* const registry = new Registry;  // Outlives every thread that may still plan.
  const std::string fingerprint = FingerprintOf(device);
  const std::lock_guard lock(registry->mutex);
  std::shared_ptr<Verdicts>& verdicts = registry->devices[fingerprint];
  if (verdicts == nullptr) verdicts = std::make_shared<Verdicts>(device.kernels());
  return verdicts;
}

Verdicts::Verdicts(const KernelTable& table)
    : passed_(size_t{kDTypeCount} * kDTypeCount * table.size()), warned_(passed_.size()) {}

std::optional<Verdict> Verdicts::Find(const Variant& variant, Precision precision) const {
  const std::lock_guard lock(mutex_);
  const auto found = known_.find(SlotOf(variant, precision));
  if (found == known_.end()) return std::nullopt;
  return found->second;
}

StatusOr<Verdict> Verdicts::Obtain(const Variant& variant, Precision precision, Prober& prober) {
  if (std::optional<Verdict> known = Find(variant, precision)) return *std::move(known);
  const std::lock_guard lock(probing_);
  if (std::optional<Verdict> known = Find(variant, precision)) return *std::move(known);
  MOE_ASSIGN_OR_RETURN(Verdict verdict, prober.Probe(variant, precision));
  Set(variant, precision, verdict);
  if (verdict.kind != Verdict::Kind::kDeferred) ++probes_;
  return verdict;
}

void Verdicts::Set(const Variant& variant, Precision precision, const Verdict& verdict) {
  if (verdict.kind == Verdict::Kind::kDeferred) return;
  const int slot = SlotOf(variant, precision);
  const std::lock_guard lock(mutex_);
  known_.insert_or_assign(slot, Verdict(verdict));
  passed_[slot].store(verdict.passed(), std::memory_order_release);
}

bool Verdicts::ShouldWarn(const Variant& variant, Precision precision) {
  return !warned_[SlotOf(variant, precision)].exchange(true);
}

}  // namespace moe
