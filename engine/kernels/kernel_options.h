#pragma once

#include <string>
#include <vector>

#include "ops/select/policy.h"

namespace moe {

// How a target's kernels are admitted. What is left empty comes from the environment.
struct ProbeOptions {
  std::string mode;                  // here (the default), child or skip. ENGINE_PROBES
  std::string cache;                 // A folder, or off (the default). ENGINE_CACHE
  std::vector<std::string> command;  // That serves probes. ENGINE_PROBE_PROGRAM, else `engine`.
  double seconds = 0;                // For one probe in a child. ENGINE_PROBE_SECONDS, else 60.
  void* stream = nullptr;            // The caller's, which may be in a capture.
};

// Fills in and checks every field. A cache that is off is left empty.
StatusOr<ProbeOptions> Completed(ProbeOptions options);

// That of ENGINE_KERNELS, followed by that of `text`. The variable is meant for all devices, so it
// may turn off or force what this one lacks. With `for_all`, so may `text`.
StatusOr<KernelPolicy> PolicyFor(const KernelTable& table, std::string_view text,
                                 bool for_all = false);

}  // namespace moe
