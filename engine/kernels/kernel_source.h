#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "engine/kernels/kernel_cache.h"
#include "engine/kernels/kernel_options.h"
#include "ops/device/communicator.h"
#include "ops/select/selector.h"

namespace moe {

// Where a target's kernels come from: a selector, with the prober and the cache behind it.
// Thread-safe, except for the calls that change the selector.
class KernelSource : private Prober {
 public:
  // `kernels` is a KernelPolicy. Refuses one that asks for what cannot be had in `dtype`.
  static StatusOr<std::shared_ptr<KernelSource>> Open(std::shared_ptr<Device> device,
                                                      std::string_view kernels, DType dtype,
                                                      const ProbeOptions& options);

  // `probes` has been Completed.
  KernelSource(std::shared_ptr<Device> device, KernelPolicy policy, DType dtype,
               const ProbeOptions& probes);

  const Selector& selector() const { return selector_; }
  // Null when there is none.
  const KernelCache* cache() const { return cache_ ? &*cache_ : nullptr; }

  // Runs every probe that a plan in this type may need. Unavailable if one has to be deferred.
  Status WarmUp();
  // Probes whatever is known, and keeps the new verdict.
  StatusOr<Verdict> ProbeAgain(const Variant& variant, Precision precision);
  // After the selector has been used: ends the child process, and caches what is new. A failure to
  // cache it does no harm, and has been logged.
  Status Settle();

  // Collective. Leaves to the selector only what every rank may use, and only timed choices that
  // all have.
  Status AgreeWith(Communicator& ranks);

  void Interpose(Selector::Interposer interposer) { selector_.Interpose(std::move(interposer)); }
  // Adds to the cache's choices and the selector's. An empty choice takes one away.
  Status StoreChoices(const TunedChoices& choices);

 private:
  using Subject = std::pair<const Variant*, Precision>;

  StatusOr<Verdict> Probe(const Variant& variant, Precision precision) override;
  void ReadCache();
  // All that a plan may use, if the policy allows it.
  std::vector<Subject> Subjects() const;

  std::shared_ptr<Device> device_;
  DType dtype_;
  Selector selector_;
  std::shared_ptr<Verdicts> verdicts_;
  std::unique_ptr<Prober> prober_;
  std::optional<KernelCache> cache_;

  std::mutex mutex_;
  KernelFacts news_;
};

}  // namespace moe
