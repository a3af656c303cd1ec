#pragma once

#include <vector>

#include "engine/tools/json.h"

namespace moe::tools {

// Probes every variant of the device that `options` names, or for "auto" of all devices, whatever
// is known of them, and caches the verdicts. `libraries` are listed beside those of the devices.
StatusOr<Json> Examine(const TargetOptions& options, const std::vector<Library>& libraries);

}  // namespace moe::tools
