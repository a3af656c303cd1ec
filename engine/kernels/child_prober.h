#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "engine/kernels/child_process.h"
#include "ops/select/verdicts.h"

namespace moe {

// Probes in another process, so that a kernel that crashes or hangs takes only that one along. The
// process serves until a probe fails, or until Rest. Thread-safe.
class ChildProber : public Prober {
 public:
  // `command` starts a program of this build that calls ServeProbes. A probe may take `seconds`.
  ChildProber(const Device& device, std::vector<std::string> command, double seconds)
      : device_(device), command_(std::move(command)), seconds_(seconds) {}

  StatusOr<Verdict> Probe(const Variant& variant, Precision precision) override;
  void Rest() override;

 private:
  Status StartChild();
  Verdict Ask(const std::string& request);

  const Device& device_;
  std::vector<std::string> command_;
  double seconds_;
  std::mutex mutex_;
  std::unique_ptr<ChildProcess> child_;
};

// The child's side. It returns when the parent has gone, and ends the process if a probe hangs.
Status ServeProbes();

}  // namespace moe
