#pragma once

#include <memory>

#include "ops/select/verdicts.h"

namespace moe {

// Probes in this process, against the CPU's references. One thread at a time.
class LocalProber : public Prober {
 public:
  // `device` must outlive it. With `capturing`, every probe is deferred.
  explicit LocalProber(Device& device, bool capturing = false)
      : device_(device), capturing_(capturing) {}

  StatusOr<Verdict> Probe(const Variant& variant, Precision precision) override;

 private:
  Device& device_;
  bool capturing_;
  std::unique_ptr<Device> reference_;
};

}  // namespace moe
