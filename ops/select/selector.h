#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "ops/select/policy.h"
#include "ops/select/verdicts.h"

namespace moe {

// A variant, with one of its tiles or none.
struct Choice {
  const Variant* variant = nullptr;
  std::string_view tile;

  StatusOr<Kernel> Prepare(Problem problem) const;
  // "hopper" or "hopper/paired"
  std::string ToText() const;
};

// All that tells a problem from another, as one line.
std::string KeyOf(const Problem& problem);
// The Choice::ToText that was the quickest, by KeyOf.
using TunedChoices = std::map<std::string, std::string>;

// The precisions in which plans may use `variant` on this device.
std::vector<Precision> PrecisionsOf(const Variant& variant, const DeviceInfo& device);

// Chooses among a device's variants, and lets a tuned one in only when it has passed its probe.
// It is asked while a plan is made, and never while one runs. Thread-safe once it is set up.
class Selector {
 public:
  // The table must outlive it. It admits all that is fit, until it is given verdicts.
  explicit Selector(const KernelTable& table, KernelPolicy policy = {})
      : table_(table), policy_(std::move(policy)) {}

  // Both must outlive it. Without a prober, only a variant that is known to have failed stays out.
  void Consult(Verdicts& verdicts, Prober* prober);
  // Keeps a variant out of this selector's plans, whatever its verdict.
  void Close(const Variant& variant, Precision precision, std::string reason);
  void Prefer(TunedChoices choices) { tuned_ = std::move(choices); }
  // Lets Prepare's kernels come from `interposer`, for tools.
  using Interposer = std::function<StatusOr<Kernel>(const Problem&, const Choice&)>;
  void Interpose(Interposer interposer) { interposer_ = std::move(interposer); }

  const KernelTable& table() const { return table_; }
  const KernelPolicy& policy() const { return policy_; }
  const TunedChoices& tuned() const { return tuned_; }

  // The best variant that is allowed, supports `problem` and is admitted. One that was asked for by
  // name and is not admitted is an error.
  StatusOr<Choice> Select(const Problem& problem) const;
  // Whether that would be a tuned one.
  bool HasTuned(const Problem& problem) const;
  StatusOr<Kernel> Prepare(const Problem& problem, const Choice& choice) const;
  // Every tuned choice that Select could make, without a tile and with each.
  StatusOr<std::vector<Choice>> Rivals(const Problem& problem) const;

  // Probes if it must. The policy's other rules are not looked at, but a forced variant passes.
  StatusOr<Verdict> Admit(const Variant& variant, Precision precision) const;
  // Refuses a policy that asks for a variant which is not admitted in `dtype`, or forces one that
  // cannot run here.
  Status CheckWishes(DType dtype) const;

 private:
  // Whether it can take `problem`. If a probe says no, it warns, or fails for one that was asked
  // for.
  StatusOr<bool> Qualifies(const Variant& variant, const Problem& problem) const;
  StatusOr<Choice> SelectAsked(const Problem& problem) const;
  StatusOr<Choice> SelectTimed(const Problem& problem) const;

  const KernelTable& table_;
  KernelPolicy policy_;
  Verdicts* verdicts_ = nullptr;
  Prober* prober_ = nullptr;
  std::map<std::pair<int, Precision>, std::string> closed_;
  TunedChoices tuned_;
  Interposer interposer_;
  mutable std::atomic<bool> warned_of_deferral_ = false;
};

}  // namespace moe
