#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "ops/device/device.h"
#include "ops/select/kernel_table.h"

namespace moe {

struct Verdict {
  // kDeferred says nothing of the variant: the probe could not run now, and may later.
  enum class Kind : uint8_t { kDeferred, kPassed, kFailed };
  Kind kind = Kind::kDeferred;
  std::string reason;  // One line, unless it passed.

  bool passed() const { return kind == Kind::kPassed; }
};

// "deferred", "passed", "failed"
std::string_view NameOf(Verdict::Kind kind);

// Runs probes on one device.
class Prober {
 public:
  virtual ~Prober() = default;
  // An error is the prober's own, and not the variant's.
  virtual StatusOr<Verdict> Probe(const Variant& variant, Precision precision) = 0;
  // No probe is to come for a while.
  virtual void Rest() {}
};

// Tells apart all that a verdict depends on, except the build: the platform, and the variants'
// names.
std::string FingerprintOf(const Device& device);

// What the probes of one device have found. Thread-safe.
class Verdicts {
 public:
  // The same for every object that stands for this device, as long as the process lives.
  static std::shared_ptr<Verdicts> Of(const Device& device);

  explicit Verdicts(const KernelTable& table);

  // Takes no lock.
  bool HasPassed(const Variant& variant, Precision precision) const {
    look_ups_.fetch_add(1, std::memory_order_relaxed);
    return passed_[SlotOf(variant, precision)].load(std::memory_order_acquire);
  }
  std::optional<Verdict> Find(const Variant& variant, Precision precision) const;
  // What is known, or else what `prober` finds, while other threads that ask wait for it.
  StatusOr<Verdict> Obtain(const Variant& variant, Precision precision, Prober& prober);
  // Replaces what was known. A deferral is not kept.
  void Set(const Variant& variant, Precision precision, const Verdict& verdict);
  // True once for each variant and precision.
  bool ShouldWarn(const Variant& variant, Precision precision);

  int64_t look_ups() const { return look_ups_; }
  // Those of Obtain that gave a verdict.
  int64_t probes() const { return probes_; }

 private:
  static int SlotOf(const Variant& variant, Precision precision) {
    return (variant.index * kDTypeCount + static_cast<int>(precision.activation)) * kDTypeCount +
           static_cast<int>(precision.weight);
  }

  std::vector<std::atomic<bool>> passed_;
  std::vector<std::atomic<bool>> warned_;
  mutable std::atomic<int64_t> look_ups_ = 0;
  std::atomic<int64_t> probes_ = 0;

  std::mutex probing_;
  mutable std::mutex mutex_;
  std::map<int, Verdict> known_;
};

}  // namespace moe
