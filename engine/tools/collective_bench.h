#pragma once

#include <span>
#include <string>

#include "engine/target.h"

namespace moe::tools {

// Collective. See moe_experimental_collective_bench.
StatusOr<std::string> TimeCollectivesAsJson(const TargetOptions& options,
                                            std::span<const int64_t> sizes, bool always_nccl);

}  // namespace moe::tools
